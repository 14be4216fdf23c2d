"""Dataclasses to and from JSON."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")
Decoder = Callable[[Any], Any]


def dumps(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, default=_stored_keys, indent=indent)


def plain(value: Any) -> Any:
    """Turn a value into the lists, dictionaries and scalars that its JSON holds."""
    return json.loads(dumps(value))


def decode(kind: type[T], data: Any) -> T:
    """Make a value of that type from what JSON held.

    Absent keys take their defaults, so adding a field needs no migration.
    """
    return cast(T, _decoder(cast(Any, kind))(data))


def fingerprint(*values: Any) -> str:
    """Hash the values. Fields at their defaults do not count, so a new setting changes no hash."""
    text = json.dumps(values, default=chosen_fields, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def stored_as(key: str) -> dict[str, str]:
    """Return the metadata of a field whose key in JSON is not its name."""
    return {"key": key}


def key_of(field: Field[Any]) -> str:
    return str(field.metadata.get("key", field.name))


def fields_of(value: Any) -> dict[str, Any]:
    """Return a dataclass's fields by name, without copying what they hold."""
    return {field.name: getattr(value, field.name) for field in fields(value)}


@cache
def hints_of(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


def without_none(kind: Any) -> Any:
    """Turn `X | None` into `X`."""
    if get_origin(kind) in (Union, UnionType):
        return next(member for member in get_args(kind) if member is not type(None))
    return kind


def _stored_keys(value: Any) -> dict[str, Any]:
    return {key_of(field): getattr(value, field.name) for field in fields(value)}


def chosen_fields(value: Any) -> dict[str, Any]:
    """Return a dataclass's fields that are not at their defaults."""
    defaults = _defaults_of(cast(Any, type(value)))
    return {name: given for name, usual in defaults if (given := getattr(value, name)) != usual}


@cache
def _defaults_of(kind: Any) -> list[tuple[str, Any]]:
    return [(field.name, _default_of(field)) for field in fields(kind)]


def _default_of(field: Field[Any]) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()


@cache
def _decoder(kind: Any) -> Decoder:
    """Work out how to decode a type. It is cached, since a history has thousands of the same."""
    convert = _converter(without_none(kind))
    if convert is _as_it_is:
        return convert
    return lambda data: None if data is None else convert(data)


def _converter(kind: Any) -> Decoder:
    origin = get_origin(kind)
    if origin in (tuple, list):
        decode_item = _decoder(get_args(kind)[0])
        if decode_item is _as_it_is:
            return cast(Decoder, origin)
        return lambda items: origin(map(decode_item, items))
    if origin is dict:
        decode_value = _decoder(get_args(kind)[1])
        return lambda data: {key: decode_value(value) for key, value in data.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        return _dataclass_converter(kind)
    return _as_it_is


def _as_it_is(data: Any) -> Any:
    return data


def _dataclass_converter(kind: type[Any]) -> Decoder:
    hints = get_type_hints(kind)
    names = {key_of(field): field.name for field in fields(kind)}
    decoders = [(name, _decoder(hints[name])) for name in names.values()]
    nested = [(name, decoder) for name, decoder in decoders if decoder is not _as_it_is]

    def convert(data: dict[str, Any]) -> Any:
        values = {names[key]: data[key] for key in data if key in names}
        for name, decoder in nested:
            if name in values:
                values[name] = decoder(values[name])
        return kind(**values)

    return convert
