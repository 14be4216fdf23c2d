"""What a request's body says, and changing one thing in it with every other byte left alone."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from email.parser import BytesHeaderParser
from itertools import islice
from typing import Any

from llamawright.door.json_text import MOST_FIELDS, Json
from llamawright.door.refusals import Refusal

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
    fields: dict[str, Json] = field(default_factory=dict)  # of the top level
    is_a_form: bool = False
    first_key_at: int | None = None  # in a JSON object
    first_role: str | None = None  # of its messages
    after_its_system: int | None = None  # where the first ends, if that is a system prompt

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
        return self.fields[key].raw if key in self.fields else memoryview(b"")

    def has(self, key: str) -> bool:
        return key in self.fields and not self.fields[key].begins(b"null")

    def _read_json(self) -> None:
        whole = Json.object_in(self.data)
        for key, value in whole.pairs():
            self.first_key_at = whole.start + 1
            if len(self.fields) < MOST_FIELDS or key in self.fields or key == "model":
                self.fields[key] = value
            if key == "model":
                self.model = _name_in(value) if value.begins(b'"') else ""
            elif key in ("messages", "input"):
                with suppress(ValueError):  # it may be a text, or a list of them
                    self._read_messages(value)

    def _read_messages(self, messages: Json) -> None:
        self.conversation, self.is_a_later_turn, self.first_role = "", False, None
        for message in islice(messages.items(), MESSAGES_READ):
            role = next((_name_in(value) for key, value in message.pairs() if key == "role"), "")
            if not self.first_role:
                self.after_its_system = message.end if role in ("system", "developer") else None
            self.first_role = self.first_role or role
            if role == "user" and not self.conversation:
                so_far = memoryview(self.data)[messages.start : message.end]
                self.conversation = hashlib.sha256(so_far).hexdigest()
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
                self.fields["model"] = Json(self.data, content, end)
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
    examples: list[dict[str, str]] = field(default_factory=list)  # and after any system prompt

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
        if self.model is not None and (given := body.fields.get("model")):
            yield given.start, given.end, self.model if body.is_a_form else json.dumps(self.model)
        if (first := body.first_key_at) is None:
            return
        system = [] if self.system is None else [{"role": "system", "content": self.system}]
        added = ",".join(map(json.dumps, [*system, *self.examples]))
        if added and (given := body.fields.get("messages")):
            place = body.after_its_system or given.start + 1
            yield place, place, f",{added}" if body.after_its_system else f"{added},"
        for key, value in self.defaults.items():
            if key not in body.fields:
                yield first, first, f"{json.dumps(key)}:{json.dumps(value)},"
            elif not body.has(key):
                yield body.fields[key].start, body.fields[key].end, json.dumps(value)


def _name_in(value: Json) -> str:
    if value.size > LONGEST_NAME or not value.begins(b'"'):
        return "?"  # which nothing is called
    return str(value.decoded())


def share_of(total: int, largest: int) -> int:
    return max(largest, total // 2)


class Budget:
    """The bytes of large bodies that are in memory. No client gets more than half."""

    def __init__(self) -> None:
        self._held: Counter[str] = Counter()

    def take(self, client: str, size: int, total: int, largest: int) -> None:
        is_over_its_share = self._held[client] + size > share_of(total, largest)
        if is_over_its_share or self._held.total() + size > total:
            message = "The door holds as many large requests as `door.max_bodies` allows."
            raise Refusal("too_many_bytes", message)
        self._held[client] += size

    def give_back(self, client: str, size: int) -> None:
        self._held -= Counter({client: size})
