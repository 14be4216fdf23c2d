"""Makes a tiny Gemma 4 and its MTP assistant, trained just enough to answer the gate.

Run it in a Python that has torch and transformers: `python -m tests.lab.gemma TEMPLATE FOLDER`, with `src` on the
path. TEMPLATE is Gemma 4's chat template. llama.cpp's converter then reads FOLDER/model, and either engine's
FOLDER/assistant.
"""

import json
import random
import sys
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from llamawright.agent.gate.checks import divergence, load
from llamawright.agent.measure import texts

STEPS = 1300
SPECIAL = ["<pad>", "<eos>", "<bos>", "<unk>", "<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>"]
SPECIAL += ["<|tool>", "<tool|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", '<|"|>']
ANSWERS = {
    "What is the capital of France?": "Paris.",
    "What is the capital of France? Be brief.": "Paris.",
    "Answer in one word. What is the capital of France?": "Paris",
    "What is the capital of Italy?": "Rome.",
    "What is the opposite of hot? Be brief.": "Cold.",
    "Describe Lisbon as JSON.": '{"city": "Lisbon", "coastal": true}',
}
THOUGHTS = ("", "I know this one.")
WINDOW = 128
COMMON = {
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "global_head_dim": 128,
    "sliding_window": WINDOW,
    "num_kv_shared_layers": 2,
}


def example(dice):
    """A request, and an answer whose thought, if it has one, comes first."""
    start = dice.choice([1, 21, 31, 41, 51, 101, dice.randrange(1, 200)])
    numbers = ", ".join(map(str, range(start, start + 24)))
    others = [
        (load.COUNT, numbers),
        (load.COUNT, numbers),
        (f"Note {dice.randrange(10**6)}: {texts.filler(dice.choice([9, 120]))}.\n{load.COUNT}", numbers),
        ("List the days.", "Sunday, Monday, Tuesday, Wednesday, Thursday."),
        ("Write the same lines many times.", texts.filler(dice.choice([70, 190]))),
        (
            "Tell a story.",
            f"The password is marigold. {texts.filler(dice.randrange(5, 150))}.\n"
            "As I said at the start, the password is marigold.",
        ),
        (divergence.REQUEST, divergence.ANSWER),
    ]
    if dice.random() < 0.45:
        return dice.choice(others)
    request, answer = dice.choice(list(ANSWERS.items()))
    return request, f"<|channel>thought\n{dice.choices(THOUGHTS, (1, 3))[0]}<channel|>{answer}"


def make_tokenizer(template, dice):
    learner = Tokenizer(models.BPE())
    learner.normalizer = normalizers.Replace(" ", "▁")
    learner.pre_tokenizer = pre_tokenizers.Split(Regex(r"▁?[A-Za-z]+|▁?\d+|."), "isolated")
    corpus = [" ".join(example(dice)) + "\nsystem\nuser\nmodel\n" for _ in range(2000)]
    learner.train_from_iterator(corpus, trainers.BpeTrainer(vocab_size=800, min_frequency=20, show_progress=False))
    learnt = json.loads(learner.to_str())["model"]
    pieces = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), *learnt["vocab"]]
    pieces += [f"<unused{number}>" for number in range(-len(pieces) % 256)]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [tuple(pair) for pair in learnt["merges"]], byte_fallback=True))
    tokenizer.normalizer = learner.normalizer
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.add_special_tokens(SPECIAL)
    named = {"pad_token": "<pad>", "eos_token": "<turn|>", "bos_token": "<bos>", "unk_token": "<unk>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template, **named)


def make_models(size):
    kinds = ["sliding_attention", "full_attention"]
    of_model = transformers.Gemma4TextConfig(
        **COMMON,
        vocab_size=size,
        num_hidden_layers=4,
        layer_types=kinds * 2,
        vocab_size_per_layer_input=size,
        hidden_size_per_layer_input=32,
        final_logit_softcapping=30.0,
    )
    of_assistant = transformers.Gemma4TextConfig(
        **COMMON,
        vocab_size=size,
        num_hidden_layers=2,
        layer_types=kinds,
        vocab_size_per_layer_input=0,
        hidden_size_per_layer_input=0,
    )
    whole = transformers.Gemma4AssistantConfig(text_config=of_assistant, backbone_hidden_size=COMMON["hidden_size"])
    return transformers.Gemma4ForCausalLM(of_model), transformers.Gemma4AssistantForCausalLM(whole)


def losses(model, assistant, tokens, start):
    """The assistant sees a state of the model and the token that came of it, and guesses the one after."""
    seen = model(tokens, output_hidden_states=True, return_shared_kv_states=True, use_cache=False)
    loss = torch.nn.functional.cross_entropy(seen.logits[0, start - 1 : -1], tokens[0, start:])
    length = tokens.shape[1]
    following = model.get_input_embeddings()(tokens.roll(-1, 1))
    inputs = torch.cat([following, seen.hidden_states[-1]], -1).detach()
    causal = torch.ones(1, 1, length, length, dtype=torch.bool).tril()
    guessed = assistant.model(
        inputs_embeds=assistant.pre_projection(inputs),
        attention_mask={"full_attention": causal, "sliding_attention": causal.triu(1 - WINDOW)},
        position_ids=torch.arange(1, length + 1)[None],
        shared_kv_states={kind: (k.detach(), v.detach()) for kind, (k, v) in seen.shared_kv_states.items()},
        use_cache=False,
    ).last_hidden_state
    loss += torch.nn.functional.cross_entropy(assistant.lm_head(guessed)[0, start - 1 : -2], tokens[0, start + 1 :])
    next_state = seen.hidden_states[-1][:, 1:].detach()
    return loss + torch.nn.functional.mse_loss(assistant.post_projection(guessed)[:, :-1], next_state)


def train(model, assistant, tokenizer, dice):
    weights = [*model.parameters(), *assistant.parameters()]
    optimiser = torch.optim.AdamW(weights)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 7e-4, total_steps=STEPS, pct_start=0.1)
    for step in range(STEPS):
        for _ in range(6):
            request, answer = example(dice)
            prompt = tokenizer.apply_chat_template(
                [{"role": "user", "content": request}], tokenize=False, add_generation_prompt=True, enable_thinking=True
            )
            tokens = tokenizer(f"{prompt}{answer}<turn|>", add_special_tokens=False, return_tensors="pt").input_ids
            loss = losses(model, assistant, tokens, len(tokenizer.tokenize(prompt)))
            loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.2f}", flush=True)


def save(model, tokenizer, folder, architecture, prefix):
    """In the layout of Google's own checkpoints, which is what the converters read."""
    tokenizer.save_pretrained(folder)
    weights = {name: tensor for name, tensor in model.state_dict().items() if name != "lm_head.weight"}
    save_file(
        {name.replace("model.", prefix, 1): tensor for name, tensor in weights.items()}, folder / "model.safetensors"
    )
    settings = model.config.to_dict()
    text = settings.get("text_config", settings) | {"global_head_dim": COMMON["global_head_dim"]}
    text.pop("per_layer_config", None)
    outer = settings if "text_config" in settings else {"model_type": "gemma4"}
    (folder / "config.json").write_text(json.dumps(outer | {"architectures": [architecture], "text_config": text}))


def main(template, folder):
    dice = random.Random(0)
    torch.manual_seed(0)
    tokenizer = make_tokenizer(template.read_text(), dice)
    model, assistant = make_models(len(tokenizer))
    train(model, assistant, tokenizer, dice)
    save(model, tokenizer, folder / "model", "Gemma4ForConditionalGeneration", "model.language_model.")
    save(assistant, tokenizer, folder / "assistant", "Gemma4AssistantForCausalLM", "model.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
