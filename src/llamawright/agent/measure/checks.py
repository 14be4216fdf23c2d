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
USERS = "your check"
VISION = "vision"
TOOL_CALL = "tool-call"
COLOURS = {"red": (255, 0, 0), "blue": (0, 0, 255)}
BEST_MATCHES = {
    "What is the capital of France?": "Paris is the capital and largest city of France.",
    "How do I bake bread?": (
        "Knead flour, water and yeast into a dough, and bake the loaf in a hot oven."
    ),
    "Which planet is the largest?": "Jupiter is the biggest planet in the solar system.",
}
# What reading an answer of the wrong shape can raise.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError)
COMPLETION_TOKENS = 8
SHORT_ANSWER_TOKENS = 32
LONG_ANSWER_TOKENS = 96
QUOTED_CHARACTERS = 120
PICTURE_SIDE = 64  # pixels
LONG_PROMPT_WORDS = 700  # well past the 512 tokens that one run of the graph takes by default
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 40}, "coastal": {"type": "boolean"}},
    "required": ["city", "coastal"],
    "additionalProperties": False,
}
TOOL = {"name": "get_weather", "description": "The weather in a city.", "parameters": SCHEMA}
Scorer = Callable[[Client, str, list[str]], list[float]]  # how well each document fits a query


@dataclass(frozen=True)
class Check:
    kind: str
    question: str
    ask: Callable[[Client], str | None]  # the wrong answer, if it was wrong

    @property
    def name(self) -> str:
        return f"{self.kind}: {self.question}"

    def fault(self, client: Client) -> str | None:
        """Ask the question, and say what is wrong with the answer. None if it is right."""
        try:
            return self.ask(client)
        except BadAnswer as error:
            return error.cause
        except MALFORMED as error:
            return f"the answer is malformed ({type(error).__name__}: {error})"

    def answers_rightly(self, client: Client) -> bool | None:
        """Whether the answer is right. None if there was no proper answer to judge."""
        try:
            return self.ask(client) is None
        except (BadAnswer, NoAnswer, *MALFORMED):
            return None


def checks_for(gate: GateSpec, server: str, settings: ServerSpec) -> list[Check]:
    """List a server's checks: the built-in ones that are not skipped, and then the user's."""
    checks = [check for check in _built_in(settings) if check.kind not in gate.skip]
    if settings.kind == "chat":
        for user_check in gate.checks:
            if user_check.server in (None, server):
                checks.append(
                    _chat_check(USERS, user_check.prompt, user_check.expect, user_check.max_tokens)
                )
    return checks


def _built_in(settings: ServerSpec) -> list[Check]:
    if settings.kind != "chat":
        scorer = _similarities if settings.kind == "embedding" else _relevances
        return [
            Check(KNOWN_ANSWERS, query, partial(_ranks_first, scorer, query))
            for query in BEST_MATCHES
        ]
    colours = COLOURS if settings.mmproj else ()
    counts = partial(_continues, "1, 2, 3, 4,", r"^\W*5\W+6")
    knows_the_days = partial(_continues, "Sunday, Monday, Tuesday,", "Wednesday")
    return [
        *(Check(VISION, colour, partial(_sees, colour)) for colour in colours),
        _chat_check(KNOWN_ANSWERS, "What is the capital of France?", "Paris"),
        _chat_check(KNOWN_ANSWERS, "What is the opposite of hot?", "cold"),
        Check(KNOWN_ANSWERS, "1, 2, 3, 4,", counts),
        Check(KNOWN_ANSWERS, "Monday, Tuesday,", knows_the_days),
        Check("long-prompt", "recall a word", _recalls),
        Check("end-of-turn", "stop after a short answer", _stops),
        Check("json-schema", "follow a schema", _follows_schema),
        Check(TOOL_CALL, "stream a call", _calls_tool),
    ]


def _fault_unless(right: object, answer: object) -> str | None:
    """Quote the answer as a fault, unless it is right."""
    return None if right else f"it answered {str(answer)[:QUOTED_CHARACTERS]!r}"


def _chat_check(kind: str, prompt: str, expect: str, tokens: int = SHORT_ANSWER_TOKENS) -> Check:
    """Make a check that the answer to a chat message contains the pattern `expect`."""

    def ask(client: Client) -> str | None:
        text = _text_of(client.chat(prompt, tokens))
        return _fault_unless(re.search(expect, text, re.IGNORECASE), text)

    return Check(kind, f"{prompt} /{expect}/", ask)


def _continues(prompt: str, expect: str, client: Client) -> str | None:
    text = client.complete(prompt, COMPLETION_TOKENS)["content"]
    return _fault_unless(re.search(expect, text, re.IGNORECASE), text)


def _ranks_first(scorer: Scorer, query: str, client: Client) -> str | None:
    documents = list(BEST_MATCHES.values())
    scores = dict(zip(documents, scorer(client, query, documents), strict=True))
    right_score = scores.pop(BEST_MATCHES[query])
    is_first = all(right_score > score for score in scores.values())
    best_wrong_document = max(scores, key=lambda document: scores[document])
    return _fault_unless(is_first, best_wrong_document)


def _similarities(client: Client, query: str, documents: list[str]) -> list[float]:
    """Score each document by its cosine with the query, but for a factor that all share."""
    rows = _in_order(client.embed([query, *documents])["data"])
    query_vector, *vectors = [row["embedding"] for row in rows]
    scores = []
    for vector in vectors:
        dot_product = sum(a * b for a, b in zip(query_vector, vector, strict=True))
        length = math.hypot(*vector) or 1
        scores.append(dot_product / length)
    return scores


def _relevances(client: Client, query: str, documents: list[str]) -> list[float]:
    rows = _in_order(client.rerank(query, documents)["results"])
    return [float(row["relevance_score"]) for row in rows]


def _in_order(rows: Any) -> list[Any]:
    """Sort an answer's rows into the order of the request."""
    return sorted(rows, key=lambda row: int(row["index"]))


def _sees(colour: str, client: Client) -> str | None:
    encoded = base64.b64encode(_bitmap(colour)).decode()
    picture = {"type": "image_url", "image_url": {"url": f"data:image/bmp;base64,{encoded}"}}
    question = {"type": "text", "text": "What colour is this image?"}
    text = _text_of(client.chat([picture, question], SHORT_ANSWER_TOKENS))
    return _fault_unless(colour in text.lower(), text)


def _bitmap(colour: str) -> bytes:
    """Make a BMP file of a square in one colour."""
    red, green, blue = COLOURS[colour]
    pixels = bytes((blue, green, red)) * PICTURE_SIDE * PICTURE_SIDE
    # Its own size, width, height, planes and bits for each pixel.
    image_header = struct.pack("<IiiHH24x", 40, PICTURE_SIDE, PICTURE_SIDE, 1, 24)
    pixels_start = 54  # after both headers
    file_header = struct.pack("<2sI4xI", b"BM", pixels_start + len(pixels), pixels_start)
    return file_header + image_header + pixels


def _text_of(answer: Any) -> str:
    """Return what a chat answer says, or its reasoning if it got no further."""
    message = answer["choices"][0]["message"]
    return str(message.get("content") or message.get("reasoning_content") or "")


def _recalls(client: Client) -> str | None:
    filler = texts.filler(min(LONG_PROMPT_WORDS, client.context() // 2))
    prompt = f"The password is marigold. {filler}.\nAs I said at the start, the password is"
    return _continues(prompt, "marigold", client)


def _stops(client: Client) -> str | None:
    answer = client.chat("Answer in one word. What is the capital of France?", LONG_ANSWER_TOKENS)
    # By the count, since some ik_llama.cpp trees give `stop` as the reason even at the limit.
    stopped = answer["usage"]["completion_tokens"] < LONG_ANSWER_TOKENS
    return _fault_unless(stopped, answer["choices"][0]["message"].get("content"))


def _follows_schema(client: Client) -> str | None:
    json_format = {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}}
    answer = client.chat(
        "Describe Lisbon as JSON.", LONG_ANSWER_TOKENS, response_format=json_format
    )
    text = answer["choices"][0]["message"]["content"]
    return _fault_unless(_fits_schema(text), text)


def _calls_tool(client: Client) -> str | None:
    tools = [{"type": "function", "function": TOOL}]
    events = client.chat_stream(
        "What is the weather in Lisbon?", LONG_ANSWER_TOKENS, tools=tools, tool_choice="required"
    )
    deltas = [choice["delta"] for event in events for choice in event["choices"]]
    pieces = []  # of the first call
    for delta in deltas:
        calls = delta.get("tool_calls") or ()
        pieces += [call["function"] for call in calls if not call.get("index")]
    name = _joined(pieces, "name")
    arguments = _joined(pieces, "arguments")
    text = _joined(deltas, "content")
    is_right = name == TOOL["name"] and _fits_schema(arguments)
    return _fault_unless(is_right, f"{name}({arguments})" if pieces else text)


def _joined(pieces: list[Any], key: str) -> str:
    """Put together a text that was streamed in pieces."""
    return "".join(piece.get(key) or "" for piece in pieces)


def _fits_schema(text: str) -> bool:
    try:
        place = json.loads(text)
    except ValueError:
        return False
    if not isinstance(place, dict):
        return False
    types = {key: type(value) for key, value in place.items()}
    return types == {"city": str, "coastal": bool}
