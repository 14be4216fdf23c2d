"""The vectors in an answer of OpenAI's form, taken out as it goes by. It may be very large."""

import base64
import json
import math
import re
from array import array
from collections.abc import AsyncIterator
from contextlib import suppress

from llamawright.door.refusals import Refusal

BEFORE_A_VECTOR = re.compile(rb'"embedding"\s*:\s*(?=["\[])')
LONGEST = 4 << 20  # bytes, of a vector with what comes before it


async def split(chunks: AsyncIterator[bytes]) -> AsyncIterator[list[tuple[bytes, bytes]]]:
    """Yield those that have come, each after the text before it. The last text has none."""
    rest = b""
    async for chunk in chunks:
        rest += chunk
        found, done = [], 0
        while opening := BEFORE_A_VECTOR.search(rest, done):
            start = opening.end()
            end = rest.find(b"]" if rest.startswith(b"[", start) else b'"', start + 1) + 1
            if not end:
                break
            found.append((rest[done:start], rest[start:end]))
            done = end
        rest = rest[done:]
        if len(rest) > LONGEST:
            raise unusable()
        yield found
    yield [(rest, b"")]


def normalised(vector: bytes, dimensions: int | None) -> bytes:
    """Keep its first numbers, and scale them to a length of 1. It stays a list, or base64."""
    is_a_list = vector.startswith(b"[")
    numbers = _numbers_in(vector, dimensions)
    if dimensions and len(numbers) < dimensions:
        raise too_few(len(numbers), dimensions)
    length = math.hypot(*numbers) or 1
    if not math.isfinite(length):
        raise unusable()
    scaled = [number / length for number in numbers]
    if is_a_list:
        return b"[%s]" % b",".join([b"%.9g" % number for number in scaled])
    return b'"%s"' % base64.b64encode(array("f", scaled).tobytes())


def too_few(width: int, dimensions: int) -> Refusal:
    message = f"`dimensions` is {dimensions}, but this model's embeddings have only {width}."
    return Refusal("bad_request", message)


def unusable() -> Refusal:
    return Refusal(
        "model_failed", "The model's answer does not have a list of numbers for each text."
    )


def _numbers_in(vector: bytes, most: int | None) -> list[float]:
    with suppress(ValueError):
        if vector.startswith(b"["):
            return list(map(float, vector[1:-1].split(b",", most or -1)[:most]))
        return array("f", base64.b64decode(json.loads(vector)))[:most].tolist()
    raise unusable()
