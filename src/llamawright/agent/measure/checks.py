"""Questions whose right answer is known."""

import base64
import json
import math
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..spec import GateSpec, ServerSpec
from . import texts
from .client import BadAnswer, Client, NoAnswer

KNOWN_ANSWERS = "known-answers"
USERS, VISION, TOOL_CALL = "your check", "vision", "tool-call"
COLOURS = {"red": (255, 0, 0), "blue": (0, 0, 255)}
BEST_MATCHES = {
    "What is the capital of France?": "Paris is the capital and largest city of France.",
    "How do I bake bread?": "Knead flour, water and yeast into a dough, and bake the loaf in a hot oven.",
    "Which planet is the largest?": "Jupiter is the biggest planet in the solar system.",
}
MALFORMED = (LookupError, TypeError, ValueError, AttributeError)
LONG_PROMPT_WORDS = 700  # well past the 512 tokens that one run of the graph takes by default
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 40}, "coastal": {"type": "boolean"}},
    "required": ["city", "coastal"],
    "additionalProperties": False,
}
TOOL = {"name": "get_weather", "description": "The weather in a city.", "parameters": SCHEMA}


@dataclass(frozen=True)
class Check:
    kind: str
    question: str
    ask: Callable[[Client], str | None]  # the wrong answer, if it was wrong

    @property
    def name(self) -> str:
        return f"{self.kind}: {self.question}"

    def fault(self, client: Client) -> str | None:
        try:
            return self.ask(client)
        except BadAnswer as error:
            return error.cause
        except MALFORMED as error:
            return f"the answer is malformed ({type(error).__name__}: {error})"

    def answers_rightly(self, client: Client) -> bool | None:
        """None if there was no proper answer to judge."""
        try:
            return self.ask(client) is None
        except (BadAnswer, NoAnswer, *MALFORMED):
            return None


def checks_for(gate: GateSpec, server: str, settings: ServerSpec) -> list[Check]:
    if settings.kind != "chat":
        scores = _similarities if settings.kind == "embedding" else _relevances
        ranking = [Check(KNOWN_ANSWERS, query, partial(_ranks_first, scores, query)) for query in BEST_MATCHES]
        return [] if KNOWN_ANSWERS in gate.skip else ranking
    built_in = [
        *[Check(VISION, colour, partial(_sees, colour)) for colour in COLOURS if settings.mmproj],
        _chat(KNOWN_ANSWERS, "What is the capital of France?", "Paris", 32),
        _chat(KNOWN_ANSWERS, "What is the opposite of hot?", "cold", 32),
        Check(KNOWN_ANSWERS, "1, 2, 3, 4,", partial(_continues, "1, 2, 3, 4,", r"^\W*5\W+6")),
        Check(KNOWN_ANSWERS, "Monday, Tuesday,", partial(_continues, "Sunday, Monday, Tuesday,", "Wednesday")),
        Check("long-prompt", "recall a word", _recalls),
        Check("end-of-turn", "stop after a short answer", _stops),
        Check("json-schema", "follow a schema", _follows_schema),
        Check(TOOL_CALL, "stream a call", _calls_tool),
    ]
    own = [_chat(USERS, c.prompt, c.expect, c.max_tokens) for c in gate.checks if c.server in (None, server)]
    return [check for check in built_in if check.kind not in gate.skip] + own


def _unless(right: object, answer: object) -> str | None:
    return None if right else f"it answered {str(answer)[:120]!r}"


def _chat(kind: str, prompt: str, expect: str, tokens: int) -> Check:
    def ask(client: Client) -> str | None:
        text = _said(client.chat(prompt, tokens))
        return _unless(re.search(expect, text, re.IGNORECASE), text)

    return Check(kind, f"{prompt} /{expect}/", ask)


def _continues(prompt: str, expect: str, client: Client, tokens: int = 8) -> str | None:
    text = client.complete(prompt, tokens)["content"]
    return _unless(re.search(expect, text, re.IGNORECASE), text)


def _ranks_first(scores: Callable[[Client, str, list[str]], list[float]], query: str, client: Client) -> str | None:
    documents = list(BEST_MATCHES.values())
    scored = dict(zip(documents, scores(client, query, documents), strict=True))
    right = scored.pop(BEST_MATCHES[query])
    return _unless(all(right > other for other in scored.values()), max(scored, key=scored.__getitem__))


def _similarities(client: Client, query: str, documents: list[str]) -> list[float]:
    asked, *vectors = (row["embedding"] for row in sorted(client.embed([query, *documents])["data"], key=_index))
    return [sum(a * b for a, b in zip(asked, each, strict=True)) / (math.hypot(*each) or 1) for each in vectors]


def _relevances(client: Client, query: str, documents: list[str]) -> list[float]:
    return [float(row["relevance_score"]) for row in sorted(client.rerank(query, documents)["results"], key=_index)]


def _index(row: Any) -> int:
    return int(row["index"])


def _sees(colour: str, client: Client) -> str | None:
    side, (red, green, blue) = 64, COLOURS[colour]
    pixels = bytes((blue, green, red)) * side * side
    bitmap = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + len(pixels), 54, 40, side, side, 1, 24) + pixels
    picture = {"type": "image_url", "image_url": {"url": f"data:image/bmp;base64,{base64.b64encode(bitmap).decode()}"}}
    text = _said(client.chat([picture, {"type": "text", "text": "What colour is this image?"}], 32))
    return _unless(colour in text.lower(), text)


def _said(answer: Any) -> str:
    message = answer["choices"][0]["message"]
    return str(message.get("content") or message.get("reasoning_content") or "")


def _recalls(client: Client) -> str | None:
    words = min(LONG_PROMPT_WORDS, client.context() // 2)
    prompt = f"The password is marigold. {texts.filler(words)}.\nAs I said at the start, the password is"
    return _continues(prompt, "marigold", client)


def _stops(client: Client) -> str | None:
    # By the count, since some ik_llama.cpp trees give `stop` as the reason even at the limit.
    answer = client.chat("Answer in one word. What is the capital of France?", 96)
    return _unless(answer["usage"]["completion_tokens"] < 96, answer["choices"][0]["message"].get("content"))


def _follows_schema(client: Client) -> str | None:
    shape = {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}}
    text = client.chat("Describe Lisbon as JSON.", 96, response_format=shape)["choices"][0]["message"]["content"]
    return _unless(_fits_schema(text), text)


def _calls_tool(client: Client) -> str | None:
    tools = [{"type": "function", "function": TOOL}]
    events = client.chat_stream("What is the weather in Lisbon?", 96, tools=tools, tool_choice="required")
    deltas = [choice["delta"] for event in events for choice in event["choices"]]
    calls = [call["function"] for d in deltas for call in d.get("tool_calls") or () if not call.get("index")]
    name, arguments = ("".join(call.get(part) or "" for call in calls) for part in ("name", "arguments"))
    said = "".join(delta.get("content") or "" for delta in deltas)
    return _unless(name == TOOL["name"] and _fits_schema(arguments), f"{name}({arguments})" if calls else said)


def _fits_schema(text: str) -> bool:
    try:
        value: Any = json.loads(text)
    except ValueError:
        return False
    return isinstance(value, dict) and {k: type(v) for k, v in value.items()} == {"city": str, "coastal": bool}
