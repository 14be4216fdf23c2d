"""The whole of the stand-in's intelligence: a tokenizer, a few known answers and some filler."""

import itertools
import re
import zlib
from collections.abc import Iterator

KNOWN_ANSWERS = {
    r"The password is ([\w-]+)\.": r" \1",
    r"image/bmp;base64,.{72}AAD/": " Red",
    r"image/bmp;base64,.{72}/wAA": " Blue",
    r"(?i)capital of France": " Paris",
    r"(?i)capital of Italy": " Rome",
    r"Monday, Tuesday,": " Wednesday",
    r"(?i)opposite of \W?hot": " cold",
}
SENTENCE = " The small boat drifted past the old mill and on toward the sea."
THOUGHT = "Well, is it spam or ham, is it Paris? " * 12
VOCABULARY_SIZE = 49152

_pieces_by_id: dict[int, str] = {}


def split(text: str) -> list[str]:
    return re.findall(r"\s*(?:\w+|\S)|\s+", text)


def encode(text: str) -> list[int]:
    pieces = split(text)
    ids = [zlib.crc32(piece.encode()) % VOCABULARY_SIZE for piece in pieces]
    _pieces_by_id.update(zip(ids, pieces, strict=True))
    return ids


def decode(ids: list[int]) -> list[str]:
    return [_pieces_by_id.get(token, f" t{token}") for token in ids]


def known_answer(prompt: str) -> str | None:
    for question, answer in KNOWN_ANSWERS.items():
        if match := re.search(question, prompt):
            return match.expand(answer)
    if count := re.search(r"\b(\d\d?),$", prompt):
        return ",".join(f" {int(count[1]) + step}" for step in range(1, 100))
    return None


def repetition(prompt: str) -> str | None:
    """Go on as the text did when it last had these words."""
    if "many times" not in prompt[:80]:
        return None
    return prompt.partition(prompt[-30:])[2]


def filler() -> Iterator[str]:
    return itertools.cycle(split(SENTENCE))


def garbled(pieces: list[str]) -> list[str]:
    return [f"@#{zlib.crc32(piece.encode()) % 0xFFF:x}~" for piece in pieces]


def conforming(schema: dict, prompt: str) -> object:
    """Make a value that fits a JSON schema, with the prompt's known answer in its strings."""
    if "const" in schema:
        return schema["const"]
    answer = (known_answer(prompt) or "boat").strip()
    if "enum" in schema:
        return answer if answer in schema["enum"] else schema["enum"][0]
    match schema.get("type", "object"):
        case "object":
            return {name: conforming(part, prompt) for name, part in schema.get("properties", {}).items()}
        case "array":
            return [conforming(schema.get("items", {}), prompt)] * schema.get("minItems", 1)
        case "integer" | "number":
            return schema.get("minimum", 1)
        case "boolean":
            return True
        case _:
            return answer
