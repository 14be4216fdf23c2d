"""A JSON Schema of host files, for editors, from the settings' own declarations.

It takes all that the reader takes, and leaves the finer rules to `check`. Nothing is required, since any setting may
come from a shared file.
"""

import json
from dataclasses import is_dataclass
from typing import Any, Literal, get_args, get_origin

from llamawright.agent.codec import hints_of, without_none
from llamawright.agent.settings import Rules, rules_of
from llamawright.config.host_file import HostFile
from llamawright.config.reader import settings_of
from llamawright.config.scalars import BOOLEANS

Schema = dict[str, Any]
SCALAR = ["string", "number", "boolean"]  # to an editor, `2024` is not text


def schema_text() -> str:
    blocks: dict[str, Schema] = {}
    top = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "llamawright host file"}
    return json.dumps(top | _block(HostFile, blocks) | {"definitions": blocks}, separators=(",", ":")) + "\n"


def _block(kind: type, blocks: dict[str, Schema]) -> Schema:
    properties = {}
    for name, declared in settings_of(kind).items():
        rules = rules_of(declared)
        value = _value(without_none(hints_of(kind)[name]), rules, blocks)
        properties[name] = {"description": rules.help, "anyOf": [*value, {"type": "null"}]}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _value(kind: Any, rules: Rules, blocks: dict[str, Schema]) -> list[Schema]:
    """The forms that it may take."""
    if get_origin(kind) is tuple:
        item = _value(get_args(kind)[0], rules, blocks)
        return [{"type": "array", "items": {"anyOf": item}}, *item]
    if get_origin(kind) is dict:
        return [{"type": "object", "additionalProperties": {"anyOf": _value(get_args(kind)[1], rules, blocks)}}]
    if isinstance(kind, type) and is_dataclass(kind):
        blocks[kind.__name__] = _block(kind, blocks)
        short = getattr(kind, "SHORTHAND", None)
        alone = _value(without_none(hints_of(kind)[short]), rules, blocks) if short else []
        return [{"$ref": f"#/definitions/{kind.__name__}"}, *alone]
    return _scalar(kind, rules)


def _scalar(kind: Any, rules: Rules) -> list[Schema]:
    if get_origin(kind) is Literal:
        return [{"enum": [*get_args(kind), *(int(each) for each in get_args(kind) if each.isdigit())]}]
    if kind is bool:
        return [{"type": "boolean"}, {"enum": list(BOOLEANS)}]
    if kind not in (int, float):
        return [{"type": SCALAR}]
    bounds = {name: bound for name in ("minimum", "maximum") if (bound := getattr(rules, name)) is not None}
    unit = " *[A-Za-z]*" if rules.unit else "%?"
    number = {"type": "integer" if kind is int else "number", **bounds}
    return [number, {"type": "string", "pattern": f"^-?[0-9.]+{unit}$"}]
