"""A JSON Schema of host files, for editors, from the settings' own declarations.

It takes all that the reader takes, and leaves the finer rules to `check`. Nothing is required,
since any setting may come from a shared file.
"""

import json
from typing import Any, Literal, get_args, get_origin

from llamawright.agent.spec.settings import Rules, rules_of
from llamawright.config.host_file import HostFile
from llamawright.config.reader import is_block, settings_of, type_of
from llamawright.config.scalars import BOOLEANS, choices_of
from llamawright.config.spellings import OTHER_FORMS

Schema = dict[str, Any]
SCALAR = ["string", "number", "boolean"]  # to an editor, `2024` is not text


def schema_text() -> str:
    definitions: dict[str, Schema] = {}
    top = _block(HostFile, definitions)
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "llamawright host file",
        **top,
        "definitions": definitions,
    }
    return json.dumps(schema, separators=(",", ":")) + "\n"


def _block(kind: type, definitions: dict[str, Schema]) -> Schema:
    """The schema of a block. Those of the blocks inside it are added to `definitions`."""
    properties = {}
    for name, declared in settings_of(kind).items():
        rules = rules_of(declared)
        forms = _forms(type_of(kind, name), rules, definitions)
        if name in OTHER_FORMS and type_of(kind, name) in (bool, str):
            forms.append({"type": OTHER_FORMS[name]})
        properties[name] = {"description": rules.help, "anyOf": [*forms, {"type": "null"}]}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _forms(kind: Any, rules: Rules, definitions: dict[str, Schema]) -> list[Schema]:
    """The forms in which a value of that type may be written."""
    if get_origin(kind) is tuple:
        item_forms = _forms(get_args(kind)[0], rules, definitions)
        return [{"type": "array", "items": {"anyOf": item_forms}}, *item_forms]
    if get_origin(kind) is dict:
        item_forms = _forms(get_args(kind)[1], rules, definitions)
        return [{"type": "object", "additionalProperties": {"anyOf": item_forms}}]
    if is_block(kind):
        definitions[kind.__name__] = _block(kind, definitions)
        forms: list[Schema] = [{"$ref": f"#/definitions/{kind.__name__}"}]
        if shorthand := getattr(kind, "SHORTHAND", None):
            forms += _forms(type_of(kind, shorthand), rules, definitions)
        return forms
    if get_origin(kind) is Literal:
        choices = choices_of(kind)
        numbers = [int(choice) for choice in choices if choice.isdigit()]
        booleans = [True, False] if "on" in choices else []
        return [{"enum": [*choices, *numbers, *booleans]}]
    if kind is bool:
        return [{"type": "boolean"}, {"enum": list(BOOLEANS)}]
    if kind in (int, float):
        return _number_forms(kind, rules)
    return [{"type": SCALAR}]


def _number_forms(kind: type, rules: Rules) -> list[Schema]:
    number: Schema = {"type": "integer" if kind is int else "number"}
    if rules.minimum is not None:
        number["minimum"] = rules.minimum
    if rules.maximum is not None:
        number["maximum"] = rules.maximum
    unit = " *[A-Za-z]*" if rules.unit else "%?"
    return [number, {"type": "string", "pattern": f"^-?[0-9.]+{unit}$"}]
