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
from typing import Any

from llamawright.door.refusals import Refusal

OPENING = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")
BEFORE_A_VALUE = re.compile(rb'\s*,?\s*("(?:[^"\\]|\\.){0,200}")\s*:\s*')
BEFORE_A_MESSAGE = re.compile(rb"\s*,?\s*(?=\{)")
SCALAR = re.compile(rb"[\w.+-]+")
# Each repeat of a group takes memory, so these two go a stretch at a time.
IN_A_STRING = re.compile(rb'(?:[^"\\]+|\\.){1,1000}', re.DOTALL)
BETWEEN_BRACKETS = re.compile(rb'(?:[^"\[\]{}]+|"[^"\\]*"){1,1000}')
DEEPEST = 1000
MOST_FIELDS = 256
MESSAGES_READ = 100  # an assistant has spoken by then
LONGEST_NAME = 4096  # bytes
SMALL = 64 << 10  # bytes; a body up to this is never refused for want of memory
Piece = bytes | memoryview
Span = tuple[int, int]


@dataclass
class Body:
    data: bytearray = field(default_factory=bytearray)
    model: str = ""
    conversation: str = ""  # the same for each request of one
    is_a_later_turn: bool = False
    fields: dict[str, Span] = field(default_factory=dict)  # where each value of the top level is
    is_a_form: bool = False
    first_key_at: int | None = None  # in a JSON object
    first_role: str | None = None  # of its messages

    @staticmethod
    def parse(data: bytearray, content_type: str) -> "Body":
        body = Body(data)
        if content_type.lower().startswith("multipart/"):
            body._read_form(content_type)
            return body
        with suppress(ValueError):  # the server says what is wrong with it
            body._read_json()
        return body

    def text_of(self, key: str) -> memoryview:
        start, end = self.fields.get(key, (0, 0))
        return memoryview(self.data)[start:end]

    def has(self, key: str) -> bool:
        return bytes(self.text_of(key)[:5]) not in (b"", b"null")

    def _read_json(self) -> None:
        """Go through the top level in place: decoded, JSON can take twenty times its size."""
        opening = OPENING.match(self.data)
        if not opening:
            return
        if BEFORE_A_VALUE.match(self.data, opening.end()):
            self.first_key_at = opening.end()
        for key, start, end in _members(self.data, opening.end()):
            if len(self.fields) < MOST_FIELDS or key in self.fields or key == "model":
                self.fields[key] = (start, end)
            match key:
                case "model" if self.data.startswith(b'"', start):
                    self.model = _name_at(self.data, start, end)
                case "messages" | "input" if self.data.startswith(b"[", start):
                    self._read_messages(start + 1)

    def _read_messages(self, first: int) -> None:
        data, place = self.data, first
        self.conversation, self.is_a_later_turn, self.first_role = "", False, None
        for _ in range(MESSAGES_READ):
            if not (gap := BEFORE_A_MESSAGE.match(data, place)):
                return
            place = _end_of_value(data, gap.end())
            spans = (span for key, *span in _members(data, gap.end() + 1) if key == "role")
            role = next((_name_at(data, *span) for span in spans), "")
            self.first_role = self.first_role or role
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
                self.fields["model"] = (content, end)
                self.is_a_form = True
                return
            start = end + 2


@dataclass
class Outgoing:
    """A request as its backend gets it: a body, and the changes that are made as it is sent."""

    path: str
    body: Body
    model: str | None = None
    defaults: dict[str, Any] = field(default_factory=dict)  # fields, unless it has its own
    system: str | None = None  # a message to put before its first

    def pieces(self) -> list[Piece]:
        """Return its bytes, with no copy of the body."""
        whole = memoryview(self.body.data)
        pieces: list[Piece] = []
        done = 0
        for start, end, text in sorted(self._edits()):
            pieces += [whole[done:start], text.encode()]
            done = end
        return [*pieces, whole[done:]]

    def _edits(self) -> Iterator[tuple[int, int, str]]:
        body = self.body
        if self.model is not None and "model" in body.fields:
            yield *body.fields["model"], self.model if body.is_a_form else json.dumps(self.model)
        if (first := body.first_key_at) is None:
            return
        if self.system is not None and bytes(body.text_of("messages")[:1]) == b"[":
            opening = body.fields["messages"][0] + 1
            yield opening, opening, json.dumps({"role": "system", "content": self.system}) + ","
        for key, value in self.defaults.items():
            if key not in body.fields:
                yield first, first, f"{json.dumps(key)}:{json.dumps(value)},"
            elif not body.has(key):
                yield *body.fields[key], json.dumps(value)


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
