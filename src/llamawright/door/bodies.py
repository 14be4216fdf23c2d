"""What a request's body says, and changing one thing in it with every other byte left alone."""

import hashlib
import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from email.parser import BytesHeaderParser
from typing import Any

from llamawright.door.refusals import Refusal

DECODER = json.JSONDecoder(strict=False)
OPENING = re.compile(r"(?:\xef\xbb\xbf)?\s*\{")
BEFORE_A_VALUE = re.compile(r'\s*,?\s*("(?:[^"\\]|\\.){0,200}")\s*:\s*')
SMALL = 64 << 10  # bytes; a body up to this is never refused for want of memory
Piece = bytes | memoryview


@dataclass
class Body:
    data: bytearray = field(default_factory=bytearray)
    model: str = ""
    conversation: str = ""  # the same for each request of one
    is_a_later_turn: bool = False
    _model_at: tuple[int, int] | None = None
    _is_a_form: bool = False
    _first_key_at: int | None = None  # in a JSON object that has no logit_bias

    @staticmethod
    def parse(data: bytearray, content_type: str) -> "Body":
        body = Body(data)
        if content_type.lower().startswith("multipart/"):
            body._read_form(content_type)
            return body
        try:
            with suppress(ValueError):  # the server says what is wrong with it
                body._read_json()
        except RecursionError:
            raise Refusal("bad_request", "The request's JSON is nested too deeply.") from None
        return body

    def pieces(self, model: str | None = None, clears_logit_bias: bool = False) -> list[Piece]:
        """Return the body with those changes, and with no copy of it."""
        edits = []
        if clears_logit_bias and self._first_key_at is not None:
            edits.append((self._first_key_at, self._first_key_at, '"logit_bias":[],'))
        if model is not None and self._model_at:
            edits.append((*self._model_at, model if self._is_a_form else json.dumps(model)))
        whole = memoryview(self.data)
        pieces: list[Piece] = []
        done = 0
        for start, end, text in edits:
            pieces += [whole[done:start], text.encode()]
            done = end
        return [*pieces, whole[done:]]

    def _read_json(self) -> None:
        """Go through the top level. As Latin-1, each byte is one character, so places agree."""
        text = self.data.decode("latin-1")
        opening = OPENING.match(text)
        if not opening:
            return
        place = opening.end()
        while key := BEFORE_A_VALUE.match(text, place):
            if place == opening.end():
                self._first_key_at = place
            value, place = DECODER.raw_decode(text, key.end())
            match json.loads(key[1]):
                case "model" if isinstance(value, str):
                    self.model = json.loads(self.data[key.end() : place])
                    self._model_at = (key.end(), place)
                case "messages" | "input" if isinstance(value, list):
                    self._read_messages(value)
                case "logit_bias":
                    self._first_key_at = None

    def _read_messages(self, messages: list[Any]) -> None:
        roles = [each.get("role") if isinstance(each, dict) else None for each in messages]
        opening = messages[: roles.index("user") + 1] if "user" in roles else []
        self.conversation = hashlib.sha256(ascii(opening).encode()).hexdigest() if opening else ""
        self.is_a_later_turn = "assistant" in roles

    def _read_form(self, content_type: str) -> None:
        header = Message()
        header["Content-Type"] = content_type
        delimiter = f"--{header.get_boundary('')}".encode(errors="replace")
        start = self.data.find(delimiter)
        while start >= 0 and (end := self.data.find(b"\r\n" + delimiter, start + 1)) >= 0:
            content = self.data.find(b"\r\n\r\n", start, min(end + 2, start + SMALL)) + 4
            lines = bytes(self.data[start + len(delimiter) : content]).lstrip()
            part = BytesHeaderParser().parsebytes(lines)
            if part.get_param("name", header="Content-Disposition") == "model":
                self.model = self.data[content:end].decode(errors="replace")
                self._model_at = (content, end)
                self._is_a_form = True
                return
            start = end + 2


class Budget:
    """The bytes of large bodies that are in memory. No client gets more than half."""

    def __init__(self) -> None:
        self._held: Counter[str] = Counter()

    def take(self, client: str, size: int, total: int, largest: int) -> None:
        is_over_its_share = self._held[client] + size > max(largest, total // 2)
        if is_over_its_share or self._held.total() + size > total:
            message = "The door holds as many large requests as `door.max_bodies` allows."
            raise Refusal("too_many_bytes", message)
        self._held[client] += size

    def give_back(self, client: str, size: int) -> None:
        self._held -= Counter({client: size})
