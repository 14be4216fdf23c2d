"""Dataclasses to and from JSON."""

import hashlib
import json
from collections.abc import Callable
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
    return cast(T, _decoder(cast(Any, kind))(data))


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


@cache
def _decoder(kind: Any) -> Callable[[Any], Any]:
    """Worked out once for each type, since a history has thousands of the same."""
    kind = without_none(kind)
    origin = get_origin(kind)
    if origin in (tuple, list):
        item = _decoder(get_args(kind)[0])
        return lambda data: None if data is None else origin(map(item, data))
    if origin is dict:
        value = _decoder(get_args(kind)[1])
        return lambda data: None if data is None else {key: value(each) for key, each in data.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        parts = {each.name: _decoder(hints_of(kind)[each.name]) for each in fields(kind)}
        return lambda data: (
            None if data is None else kind(**{k: part(data[k]) for k, part in parts.items() if k in data})
        )
    return lambda data: data
