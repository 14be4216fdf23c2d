"""Reading a GGUF file's header: its metadata, and the size of each tensor."""

import math
import struct
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Protocol

from ..errors import Failure

SCALARS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
STRING, ARRAY = 8, 9
# Far beyond any real model, and small enough that a false header is refused at once.
MOST_KEYS, MOST_TENSORS, LONGEST_ARRAY, LARGEST_HEADER = 1 << 16, 1 << 18, 1 << 21, 1 << 27
MOST_DIMENSIONS = 8
LENGTH = struct.Struct("<Q")
LONGEST_ARRAY_KEPT = 1024  # one entry for each layer, and not the vocabulary


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    tensors: dict[str, int]  # bytes
    parameters: int = 0
    types: Counter[int] = field(default_factory=Counter)  # bytes of each


class Readable(Protocol):
    def read(self, count: int, /) -> bytes: ...


def read_header(file: Readable, size: int, shown_as: str) -> Header:
    try:
        return _Reader(file, size).header()
    except ValueError as error:
        raise Failure(f"{shown_as} is not a usable GGUF file: {error}.") from None


class _Reader:
    def __init__(self, file: Readable, size: int) -> None:
        self._file = file
        self._size = size
        self._position = 0
        self._parameters = self._items = 0

    def header(self) -> Header:
        if (magic := self._take(4)) != b"GGUF":
            raise ValueError(f"it begins with {magic!r}")
        if (version := self._number("I")) not in (2, 3):
            raise ValueError(f"its version is {version}")
        tensors, keys = self._count("tensors", MOST_TENSORS), self._count("keys", MOST_KEYS)
        if (tensors * 24 + keys * 13) > self._size:  # the least that each takes
            raise ValueError("it is cut short")
        metadata = {self._string(): self._value(self._number("I")) for _ in range(keys)}
        offsets = sorted(self._tensor() for _ in range(tensors))
        alignment = metadata.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment < 1:
            raise ValueError("its alignment is not a positive number")
        data_size = self._size - (self._position + -self._position % alignment)
        if offsets and offsets[-1][0] >= data_size:
            raise ValueError("it is cut short")
        # From the gaps, which holds for the types that only one engine knows as well.
        sizes, types = {}, Counter[int]()
        for (start, name, kind), (end, _, _) in pairwise([*offsets, (data_size, "", 0)]):
            sizes[name] = end - start
            types[kind] += end - start
        return Header(metadata, sizes, self._parameters, types)

    def _tensor(self) -> tuple[int, str, int]:
        name = self._string()
        if (dimensions := self._number("I")) > MOST_DIMENSIONS:
            raise ValueError(f"a tensor claims {dimensions} dimensions")
        self._parameters += math.prod(self._number("Q") for _ in range(dimensions))
        kind = self._number("I")
        return self._number("Q"), name, kind

    def _value(self, kind: int) -> Any:
        if kind != ARRAY:
            return self._item(kind)
        kind, count = self._number("I"), self._count("items in a list", LONGEST_ARRAY)
        self._items += count if count <= LONGEST_ARRAY_KEPT or kind == STRING else 0
        if self._items > LONGEST_ARRAY:
            raise ValueError(f"its lists claim more than {LONGEST_ARRAY} items")
        if count <= LONGEST_ARRAY_KEPT:
            return [self._item(kind) for _ in range(count)]
        if kind in SCALARS:
            self._take(count * struct.calcsize(f"<{SCALARS[kind]}"))
        elif kind == STRING:
            for _ in range(count):  # a vocabulary, which is most of the header
                self._take(LENGTH.unpack(self._take(8))[0])
        else:
            self._item(kind)
        return None

    def _item(self, kind: int) -> Any:
        if kind != STRING and kind not in SCALARS:
            raise ValueError(f"it has a value of the unknown type {kind}")
        return self._string() if kind == STRING else self._number(SCALARS[kind])

    def _string(self) -> str:
        return self._take(self._number("Q")).decode(errors="replace")

    def _count(self, what: str, most: int) -> int:
        if (count := int(self._number("Q"))) > most:
            raise ValueError(f"it claims {count} {what}")
        return count

    def _number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self._take(struct.calcsize(f"<{code}")))[0]

    def _take(self, count: int) -> bytes:
        self._position += count
        if self._position > LARGEST_HEADER:
            raise ValueError(f"its header claims more than {LARGEST_HEADER >> 20} MiB")
        if self._position > self._size or len(data := self._file.read(count)) < count:
            raise ValueError("it is cut short")
        return data
