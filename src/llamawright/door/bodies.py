"""What a request's body says, and changing one thing in it with every other byte left alone."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from email.parser import BytesHeaderParser

from llamawright.door.refusals import Refusal

OPENING = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")
BEFORE_A_VALUE = re.compile(rb'\s*,?\s*("(?:[^"\\]|\\.){0,200}")\s*:\s*')
BEFORE_A_MESSAGE = re.compile(rb"\s*,?\s*(?=\{)")
SCALAR = re.compile(rb"[\w.+-]+")
# Each repeat of a group takes memory, so these two go a stretch at a time.
IN_A_STRING = re.compile(rb'(?:[^"\\]+|\\.){1,1000}', re.DOTALL)
BETWEEN_BRACKETS = re.compile(rb'(?:[^"\[\]{}]+|"[^"\\]*"){1,1000}')
DEEPEST = 1000
MESSAGES_READ = 100  # an assistant has spoken by then
LONGEST_NAME = 4096  # bytes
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
        with suppress(ValueError):  # the server says what is wrong with it
            body._read_json()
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
        """Go through the top level in place: decoded, JSON can take twenty times its size."""
        opening = OPENING.match(self.data)
        if not opening:
            return
        if BEFORE_A_VALUE.match(self.data, opening.end()):
            self._first_key_at = opening.end()
        for key, start, end in _members(self.data, opening.end()):
            match key:
                case "model" if self.data.startswith(b'"', start):
                    self.model = _name_at(self.data, start, end)
                    self._model_at = (start, end)
                case "messages" | "input" if self.data.startswith(b"[", start):
                    self._read_messages(start + 1)
                case "logit_bias":
                    self._first_key_at = None

    def _read_messages(self, first: int) -> None:
        data, place = self.data, first
        self.conversation, self.is_a_later_turn = "", False
        for _ in range(MESSAGES_READ):
            if not (gap := BEFORE_A_MESSAGE.match(data, place)):
                return
            place = _end_of_value(data, gap.end())
            spans = (span for key, *span in _members(data, gap.end() + 1) if key == "role")
            role = next((_name_at(data, *span) for span in spans), "")
            if role == "user" and not self.conversation:
                self.conversation = hashlib.sha256(memoryview(data)[first:place]).hexdigest()
            self.is_a_later_turn |= role == "assistant"
            if self.conversation and self.is_a_later_turn:
                return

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


def _members(data: bytearray, place: int) -> Iterator[tuple[str, int, int]]:
    """Yield each key of an object, with where its value starts and ends."""
    while key := BEFORE_A_VALUE.match(data, place):
        place = _end_of_value(data, key.end())
        yield json.loads(key[1].decode("latin-1")), key.end(), place


def _end_of_value(data: bytearray, place: int) -> int:
    if scalar := SCALAR.match(data, place):
        return scalar.end()
    depth = 0
    while place < len(data):
        if depth and (stretch := BETWEEN_BRACKETS.match(data, place)):
            place = stretch.end()
            continue
        mark = data[place]
        place += 1
        if mark == ord('"'):
            while stretch := IN_A_STRING.match(data, place):
                place = stretch.end()
            place += 1
        else:
            depth += 1 if mark in b"[{" else -1
        if depth > DEEPEST:
            raise Refusal("bad_request", "The request's JSON is nested too deeply.")
        if depth <= 0:
            break
    if depth or place > len(data):
        raise ValueError("no whole value")
    return place


def _name_at(data: bytearray, start: int, end: int) -> str:
    if end - start > LONGEST_NAME or not data.startswith(b'"', start):
        return "?"  # which nothing is called
    return str(json.loads(data[start:end]))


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
