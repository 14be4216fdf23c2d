"""Just enough of GGUF to tell that a file is cut short."""

import math
import os
import struct
from typing import BinaryIO

STRING, ARRAY = 8, 9
VALUE_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
WEIGHT_BITS = {0: 32, 1: 16, 24: 8}  # of F32, F16 and I8; any other type takes at least one
ALIGNMENT = 32


def is_whole(model: BinaryIO) -> bool:
    """Whether every tensor lies within the file, which has been read as far as its magic."""
    try:
        _, tensors, keys = _read(model, "IQQ")
        for _ in range(keys):
            _skip(model, STRING)
            _skip(model, *_read(model, "I"))
        ends = [_end_of_tensor(model) for _ in range(tensors)]
    except struct.error:
        return False
    start = math.ceil(model.tell() / ALIGNMENT) * ALIGNMENT
    size = os.fstat(model.fileno()).st_size
    return all(start + end <= size for end in ends)


def _end_of_tensor(model: BinaryIO) -> int:
    _skip(model, STRING)
    (dimensions,) = _read(model, "I")
    *shape, kind, offset = _read(model, f"{dimensions}QIQ")
    return offset + math.prod(shape) * WEIGHT_BITS.get(kind, 1) // 8


def _skip(model: BinaryIO, kind: int) -> None:
    if kind == ARRAY:
        item, count = _read(model, "IQ")
        for _ in range(count):
            _skip(model, item)
    elif kind == STRING:
        model.seek(*_read(model, "Q"), os.SEEK_CUR)
    else:
        model.seek(VALUE_BYTES[kind], os.SEEK_CUR)


def _read(model: BinaryIO, fields: str) -> tuple[int, ...]:
    layout = struct.Struct(f"<{fields}")
    return layout.unpack(model.read(layout.size))
