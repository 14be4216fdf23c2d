"""Reading the fields of a request, with an error that names any that is wrong."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llamawright.door.claims import USUAL_CLAIM
from llamawright.door.json_text import Json
from llamawright.door.refusals import Refusal

KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "a short text"}
SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
STRETCH = re.compile(rf"(\d+\.?\d*|\.\d+)({'|'.join(SECONDS)})")
DURATION = re.compile(rf"[-+]?(0|({STRETCH.pattern}){{1,8}})")
NO_TEXT = Json.of("")


def wrong(place: str, expectation: str) -> Refusal:
    return Refusal("bad_request", f"`{place}` must be {expectation}.")


@contextmanager
def expecting(place: str, expectation: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError):
        raise wrong(place, expectation) from None


class Fields:
    def __init__(self, value: Json, place: str = "") -> None:
        self._prefix = f"{place}." if place else ""
        with expecting(place or "body", "a JSON object"):
            self.given = value.members()

    @staticmethod
    def of_a_body(data: bytearray) -> "Fields":
        with expecting("body", "a JSON object"):
            return Fields(Json.object_in(data))

    def place_of(self, key: str) -> str:
        return self._prefix + key

    def scalar(self, key: str, kind: type, default: Any = None) -> Any:
        if key not in self.given:
            return default
        with expecting(self.place_of(key), KINDS[kind]):
            value = self.given[key].decoded()
            if kind in (int, float) and type(value) in (int, float) and math.isfinite(value):
                return kind(value)
            if kind in (bool, str) and type(value) is kind:
                return value
            raise ValueError

    def text(self, key: str) -> Json:
        """It may be of any length, and so is not decoded."""
        return self._as_text(self.given.get(key, NO_TEXT), key)

    def has_text(self, key: str) -> bool:
        return self.text(key).size > NO_TEXT.size

    def texts(self, key: str) -> list[Json]:
        return [self._as_text(item, key) for item in self._items(key)]

    def block(self, key: str) -> "Fields":
        return Fields(self.given.get(key, Json.of({})), self.place_of(key))

    def blocks(self, key: str) -> Iterator["Fields"]:
        for number, item in enumerate(self._items(key)):
            yield Fields(item, f"{self.place_of(key)}[{number}]")

    def keep_alive(self) -> float:
        """In seconds, and infinite for one below 0."""
        if "keep_alive" not in self.given:
            return USUAL_CLAIM
        if not self.given["keep_alive"].begins(b'"'):
            seconds = float(self.scalar("keep_alive", float))
        elif DURATION.fullmatch(text := self.scalar("keep_alive", str)[:200]):
            seconds = sum(float(number) * SECONDS[unit] for number, unit in STRETCH.findall(text))
            seconds *= -1 if text.startswith("-") else 1
        else:
            raise wrong("keep_alive", 'a number of seconds, or a duration such as "5m"')
        return math.inf if seconds < 0 else seconds

    def _items(self, key: str) -> Iterator[Json]:
        if key in self.given:
            with expecting(self.place_of(key), "a list"):
                yield from self.given[key].items()

    def _as_text(self, value: Json, key: str) -> Json:
        if not value.begins(b'"'):
            raise wrong(self.place_of(key), "text")
        return value
