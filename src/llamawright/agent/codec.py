"""Dataclasses to and from JSON."""

import hashlib
import json
from dataclasses import MISSING, asdict, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")


def dumps(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, default=asdict, indent=indent)


def plain(value: Any) -> Any:
    return json.loads(dumps(value))


def decode(kind: type[T], data: Any) -> T:
    """Keys that are absent take their defaults, so adding a field needs no migration."""
    return cast(T, _decode(kind, data))


def fingerprint(*values: Any) -> str:
    """Fields at their defaults do not count, so a release that adds a setting changes no fingerprint."""
    text = json.dumps(values, default=_chosen_fields, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


@cache
def hints_of(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


def without_none(kind: Any) -> Any:
    if get_origin(kind) in (Union, UnionType):
        return next(member for member in get_args(kind) if member is not type(None))
    return kind


def _chosen_fields(value: Any) -> dict[str, Any]:
    return {
        each.name: getattr(value, each.name)
        for each in fields(value)
        if getattr(value, each.name) != (each.default if each.default_factory is MISSING else each.default_factory())
    }


def _decode(kind: Any, data: Any) -> Any:
    if data is None:
        return None
    kind = without_none(kind)
    origin = get_origin(kind)
    if origin in (tuple, list):
        return origin(_decode(get_args(kind)[0], item) for item in data)
    if origin is dict:
        return {key: _decode(get_args(kind)[1], item) for key, item in data.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        hints = hints_of(kind)
        return kind(**{f.name: _decode(hints[f.name], data[f.name]) for f in fields(kind) if f.name in data})
    return data
