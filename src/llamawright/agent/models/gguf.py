"""Reading a GGUF file's header: its metadata, and the size of each tensor."""

import math
import struct
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

from ..errors import Failure

# GGUF's numbers for the types of value. Each scalar has its code for `struct`.
SCALARS = {
    0: "B",
    1: "b",
    2: "H",
    3: "h",
    4: "I",
    5: "i",
    6: "f",
    7: "?",
    10: "Q",
    11: "q",
    12: "d",
}
STRING = 8
ARRAY = 9
STRING_LENGTH = struct.Struct("<Q")
FEWEST_BYTES_IN_A_TENSOR = 24
FEWEST_BYTES_IN_A_KEY = 13
USUAL_ALIGNMENT = 32
LONGEST_ARRAY_KEPT = 1024  # one entry for each layer, and not the vocabulary
# By tensor type, for those that both engines share and that files commonly end with.
BITS_PER_PARAMETER = {
    0: 32,  # F32
    1: 16,  # F16
    2: 4.5,  # Q4_0
    3: 5,  # Q4_1
    6: 5.5,  # Q5_0
    7: 6,  # Q5_1
    8: 8.5,  # Q8_0
    10: 2.625,  # Q2_K
    11: 3.4375,  # Q3_K
    12: 4.5,  # Q4_K
    13: 5.5,  # Q5_K
    14: 6.5625,  # Q6_K
    20: 4.5,  # IQ4_NL
    23: 4.25,  # IQ4_XS
    24: 8,  # I8
    30: 16,  # BF16
    39: 4.25,  # MXFP4
}

# Where a header lacks this key, the engines know the token by its text.
FILL_IN_KEY = "tokenizer.ggml.fim_pre_token_id"
FILL_IN_TOKENS = {
    *(b"<|fim_prefix|>", b"<fim-prefix>", b"<fim_prefix>", b"<|code_prefix|>"),
    *(b"<PRE>", "\u2581<PRE>".encode(), "<\uff5cfim\u2581begin\uff5c>".encode()),
}

# Far beyond any real model, and small enough that a false header is refused at once.
MOST_KEYS = 1 << 16
MOST_TENSORS = 1 << 18
MOST_DIMENSIONS = 8
LONGEST_ARRAY = 1 << 21
LARGEST_HEADER = 1 << 27


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    tensors: dict[str, int]  # bytes, by name
    parameters: int = 0
    types: Counter[int] = field(default_factory=Counter)  # bytes, by tensor type
    lengths: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of each tensor's dimensions
    lists_of_text: frozenset[str] = frozenset()  # their keys, since a long list is not kept


class CutShort(Failure):
    """The file ends before its header says that it should."""


class Readable(Protocol):
    def read(self, count: int, /) -> bytes: ...


def read_header(file: Readable, size: int, shown_as: str) -> Header:
    """Read the header at the start of a file of `size` bytes."""
    try:
        return _Reader(file, size).header()
    except EOFError:
        cause = f"{shown_as} is not a usable GGUF file: it is cut short."
        raise CutShort(cause, "Let its copy or download finish, or get it again.") from None
    except ValueError as error:
        raise Failure(f"{shown_as} is not a usable GGUF file: {error}.") from None


class _Tensor(NamedTuple):
    offset: int  # from the start of the data
    name: str
    kind: int
    lengths: tuple[int, ...]

    @property
    def parameters(self) -> int:
        return math.prod(self.lengths)

    @property
    def earliest_end(self) -> float:
        size = self.parameters * BITS_PER_PARAMETER.get(self.kind, 0) / 8
        return self.offset + max(size, 1)


class _Reader:
    """Reads a header from front to back, and raises ValueError or EOFError at a fault."""

    def __init__(self, file: Readable, size: int) -> None:
        self._file = file
        self._size = size
        self._position = 0
        self._array_items = 0
        self._implied: dict[str, Any] = {}
        self._lists_of_text: set[str] = set()

    def header(self) -> Header:
        if (magic := self._take(4)) != b"GGUF":
            raise ValueError(f"it begins with {magic!r}")
        if (version := self._number("I")) not in (2, 3):
            raise ValueError(f"its version is {version}")
        tensor_count = self._count("tensors", MOST_TENSORS)
        key_count = self._count("keys", MOST_KEYS)
        if tensor_count * FEWEST_BYTES_IN_A_TENSOR + key_count * FEWEST_BYTES_IN_A_KEY > self._size:
            raise EOFError
        metadata = dict(self._entry() for _ in range(key_count))
        tensors = sorted(self._tensor() for _ in range(tensor_count))
        data_size = self._data_size(metadata.get("general.alignment", USUAL_ALIGNMENT))
        if tensors and tensors[-1].earliest_end > data_size:
            raise EOFError
        # Sizes come from the gaps, which also works for types that only one engine knows.
        bounds = [tensor.offset for tensor in tensors] + [data_size]
        sizes = {}
        types = Counter[int]()
        for tensor, (start, end) in zip(tensors, pairwise(bounds), strict=True):
            sizes[tensor.name] = end - start
            types[tensor.kind] += end - start
        parameters = sum(tensor.parameters for tensor in tensors)
        lengths = {tensor.name: tensor.lengths for tensor in tensors}
        lists_of_text = frozenset(self._lists_of_text)
        return Header(self._implied | metadata, sizes, parameters, types, lengths, lists_of_text)

    def _data_size(self, alignment: object) -> int:
        """Return the bytes that follow the header and its padding, once the header is read."""
        if not isinstance(alignment, int) or alignment < 1:
            raise ValueError("its alignment is not a positive number")
        padding = -self._position % alignment
        return self._size - self._position - padding

    def _tensor(self) -> _Tensor:
        name = self._string()
        if (dimensions := self._number("I")) > MOST_DIMENSIONS:
            raise ValueError(f"a tensor claims {dimensions} dimensions")
        lengths = [self._number("Q") for _ in range(dimensions)]
        kind = self._number("I")
        offset = self._number("Q")
        return _Tensor(offset, name, kind, tuple(lengths))

    def _entry(self) -> tuple[str, Any]:
        """Read one key of the metadata, and its value."""
        key = self._string()
        kind = self._number("I")
        value = self._array(key) if kind == ARRAY else self._item(kind)
        return key, value

    def _array(self, key: str) -> list[Any] | None:
        """Read a list, or skip it and return None if it is too long to keep."""
        kind = self._number("I")
        if kind == STRING:
            self._lists_of_text.add(key)
        count = self._count("items in a list", LONGEST_ARRAY)
        kept = count <= LONGEST_ARRAY_KEPT
        if kept or kind == STRING:  # these take time, since they are read item by item
            self._array_items += count
        if self._array_items > LONGEST_ARRAY:
            raise ValueError(f"its lists claim more than {LONGEST_ARRAY} items")
        if kept:
            return [self._item(kind) for _ in range(count)]
        if kind == STRING:
            for index in range(count):  # a vocabulary, which is most of the header
                (length,) = STRING_LENGTH.unpack(self._take(STRING_LENGTH.size))
                if self._take(length) in FILL_IN_TOKENS:
                    self._implied[FILL_IN_KEY] = index
        else:
            self._take(count * struct.calcsize(f"<{_scalar_code(kind)}"))
        return None

    def _item(self, kind: int) -> Any:
        return self._string() if kind == STRING else self._number(_scalar_code(kind))

    def _string(self) -> str:
        length = self._number("Q")
        return self._take(length).decode(errors="replace")

    def _count(self, what: str, most: int) -> int:
        if (count := int(self._number("Q"))) > most:
            raise ValueError(f"it claims {count} {what}")
        return count

    def _number(self, code: str) -> Any:
        layout = f"<{code}"
        data = self._take(struct.calcsize(layout))
        return struct.unpack(layout, data)[0]

    def _take(self, count: int) -> bytes:
        self._position += count
        if self._position > LARGEST_HEADER:
            raise ValueError(f"its header claims more than {LARGEST_HEADER >> 20} MiB")
        if self._position > self._size:
            raise EOFError
        data = self._file.read(count)
        if len(data) < count:
            raise EOFError
        return data


def _scalar_code(kind: int) -> str:
    if kind not in SCALARS:
        raise ValueError(f"it has a value of the unknown type {kind}")
    return SCALARS[kind]
