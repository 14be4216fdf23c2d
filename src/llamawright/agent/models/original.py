"""What transformers makes of the gate's fixed text, to hold a converted model to.

This file is not imported. The converter's Python, which has torch, runs it with a folder of weights
and a JSON file of inputs, and it adds the `values` to that file.
"""

import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

POOLING = "1_Pooling/config.json"


def main(weights: Path, file: Path) -> None:
    asked = json.loads(file.read_text())
    read = {"chat": _distributions, "embedding": _vectors, "reranking": _scores}[asked["kind"]]
    tokenizer = import_module("transformers").AutoTokenizer.from_pretrained(weights)
    with import_module("torch").no_grad():
        asked["values"] = read(weights, tokenizer, asked)
    file.write_text(json.dumps(asked))


def _distributions(weights: Path, tokenizer: Any, asked: Any) -> list[Any]:
    sees = "vision_config" in json.loads((weights / "config.json").read_text())
    model = _load("AutoModelForImageTextToText" if sees else "AutoModelForCausalLM", weights)
    longest = asked["prompts"][-1]  # the others are its beginnings
    logits = model(input_ids=import_module("torch").tensor([longest])).logits[0]
    distributions = []
    for prompt in asked["prompts"]:
        likeliest = logits[len(prompt) - 1].softmax(-1).topk(asked["candidates"])
        # A token is spelt after another, since alone it may lose its space.
        before = tokenizer.decode(prompt[-1:])
        spelt = [tokenizer.decode([prompt[-1], token]) for token in likeliest.indices.tolist()]
        texts = [text.removeprefix(before) for text in spelt]
        distributions.append(list(zip(texts, likeliest.values.tolist(), strict=True)))
    return distributions


def _vectors(weights: Path, tokenizer: Any, asked: Any) -> list[Any]:
    if (weights / "modules.json").exists() and "Dense" in (weights / "modules.json").read_text():
        sys.exit("it has layers that only sentence-transformers runs")
    pooling = json.loads((weights / POOLING).read_text())
    model = _load("AutoModel", weights)
    vectors = []
    for text in asked["queries"] + asked["documents"]:
        states = model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0]
        if pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls":
            vector = states[0]
        elif pooling.get("pooling_mode_lasttoken") or pooling.get("pooling_mode") == "lasttoken":
            vector = states[-1]
        else:
            vector = states.mean(0)
        vectors.append(vector.tolist())
    return vectors


def _scores(weights: Path, tokenizer: Any, asked: Any) -> list[Any]:
    model = _load("AutoModelForSequenceClassification", weights)
    return [
        model(**tokenizer(query, document, return_tensors="pt")).logits[0, 0].item()
        for query in asked["queries"]
        for document in asked["documents"]
    ]


def _load(auto_class: str, weights: Path) -> Any:
    model, report = getattr(import_module("transformers"), auto_class).from_pretrained(
        weights, dtype=import_module("torch").float32, output_loading_info=True
    )
    # It would make up those that are missing. An embedding needs no pooler.
    if any("pooler" not in name or auto_class != "AutoModel" for name in report["missing_keys"]):
        sys.exit(f"the weights are not those of an {auto_class}")
    return model


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
