"""Reading JSON where it lies, and writing it back. Decoded, it can take twenty times its size."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from llamawright.door.refusals import Refusal

OPENING = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?=\{)")
BEFORE_A_VALUE = re.compile(rb'\s*,?\s*("(?:[^"\\]|\\.){0,200}")\s*:\s*')
BEFORE_AN_ITEM = re.compile(rb"\s*,?\s*")
CLOSING = re.compile(rb"\s*\}")
SCALAR = re.compile(rb"[\w.+-]+")
# Each repeat of a group takes memory, so these two go a stretch at a time.
IN_A_STRING = re.compile(rb'(?:[^"\\]+|\\.){1,1000}', re.DOTALL)
BETWEEN_BRACKETS = re.compile(rb'(?:[^"\[\]{}]+|"[^"\\]*"){1,1000}')
CHARACTERS = re.compile(  # of a string, where a pair of surrogates is one
    rb"(?:[^\\]+|\\[^u]|\\ud[89ab]..\\u....|\\u(?!d[89ab])....){1,1000}", re.IGNORECASE
)
DEEPEST = 1000
MOST_FIELDS = 256
LARGEST_DECODED = 64 << 10
STRETCH = 1 << 20


@dataclass(frozen=True, slots=True)
class Json:
    """One value. Its methods raise ValueError if it is not what they need."""

    data: bytes | bytearray
    start: int
    end: int

    @staticmethod
    def of(value: Any) -> "Json":
        data = json.dumps(value).encode()
        return Json(data, 0, len(data))

    @staticmethod
    def object_in(data: bytes | bytearray) -> "Json":
        if not (opening := OPENING.match(data)):
            raise ValueError("no object")
        return Json(data, opening.end(), len(data))

    @property
    def size(self) -> int:
        return self.end - self.start

    @property
    def raw(self) -> memoryview:
        return memoryview(self.data)[self.start : self.end]

    def begins(self, mark: bytes) -> bool:
        return self.data.startswith(mark, self.start)

    def pairs(self) -> Iterator[tuple[str, "Json"]]:
        if not self.begins(b"{"):
            raise ValueError("no object")
        place = self.start + 1
        while key := BEFORE_A_VALUE.match(self.data, place):
            place = _end_of_value(self.data, key.end())
            yield json.loads(key[1].decode("latin-1")), Json(self.data, key.end(), place)
        if not CLOSING.match(self.data, place):
            raise ValueError("no end of the object")

    def members(self) -> dict[str, "Json"]:
        """A member that is null counts as absent."""
        pairs = list(islice(self.pairs(), MOST_FIELDS + 1))
        if len(pairs) > MOST_FIELDS:
            raise ValueError("too many members")
        return {key: value for key, value in pairs if not value.begins(b"null")}

    def items(self) -> Iterator["Json"]:
        if not self.begins(b"["):
            raise ValueError("no list")
        place = self.start + 1
        while (gap := BEFORE_AN_ITEM.match(self.data, place)) and not self._closes(gap.end()):
            place = _end_of_value(self.data, gap.end())
            yield Json(self.data, gap.end(), place)

    def decoded(self) -> Any:
        if self.size > LARGEST_DECODED:
            raise ValueError("too large to decode")
        try:
            return json.loads(bytes(self.raw))
        except RecursionError:
            raise ValueError("too deep to decode") from None

    def head(self, size: int) -> "Json":
        """Return at most that many bytes from the start of a string."""
        return self._part(self.start + 1, self._boundary_by(self.start + 1 + size))

    def tail(self, size: int) -> "Json":
        """Return about that many bytes from its end."""
        return self._part(self._boundary_by(self.end - 1 - size), self.end - 1)

    def _boundary_by(self, place: int) -> int:
        """Find the last place in a string, up to that one, where a character begins."""
        place = min(place, self.end - 1)
        reached = max(self.start, self.data.rfind(b" ", self.start, max(place, 0))) + 1
        while stretch := CHARACTERS.match(self.data, reached, max(place, 0)):
            reached = stretch.end()
        while 0x80 <= self.data[reached] < 0xC0:  # within a character's UTF-8
            reached -= 1
        return reached

    def _part(self, start: int, end: int) -> "Json":
        data = b'"' + self.data[start:end] + b'"'
        return Json(data, 0, len(data))

    def _closes(self, place: int) -> bool:
        return self.data.startswith(b"]", place)


@dataclass(frozen=True, slots=True)
class Prefixed:
    """A string, to be written with some text before it."""

    prefix: str
    text: Json


@dataclass(frozen=True, slots=True)
class Quoted:
    """A value, to be written as a string that holds its JSON."""

    value: Json


def strings_in(data: bytes | bytearray) -> int:
    """Count about how many it has, with its keys."""
    opened = data.count(b'"') - data.count(b'\\"')
    return (opened + data.count(b'\\\\"')) // 2  # one may end in a backslash


def encode(value: Any) -> bytearray:
    """Write plain values, in which those three classes may stand."""
    written = bytearray()
    _write(value, written)
    return written


def _write(value: Any, written: bytearray) -> None:
    match value:
        case Json():
            written += value.raw
        case Prefixed():
            written += json.dumps(value.prefix)[:-1].encode()
            written += value.text.raw[1:]
        case Quoted():
            written += b'"'
            for start in range(0, value.value.size, STRETCH):
                text = bytes(value.value.raw[start : start + STRETCH]).translate(None, b"\n\r\t")
                written += text.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
            written += b'"'
        case dict():
            written += b"{"
            for number, (key, each) in enumerate(value.items()):
                written += b"%s%s:" % (b"," if number else b"", json.dumps(key).encode())
                _write(each, written)
            written += b"}"
        case list():
            written += b"["
            for number, each in enumerate(value):
                written += b"," if number else b""
                _write(each, written)
            written += b"]"
        case _:
            written += json.dumps(value).encode()


def _end_of_value(data: bytes | bytearray, place: int) -> int:
    if scalar := SCALAR.match(data, place):
        return scalar.end()
    if not data.startswith((b'"', b"[", b"{"), place):
        raise ValueError("no value")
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
