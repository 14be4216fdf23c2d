"""The settings reference and the JSON Schema, both written from the settings' declarations."""

import json
from dataclasses import MISSING, Field, is_dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from llamawright.agent.spec.settings import Rules, rules_of
from llamawright.config.host_file import HostFile
from llamawright.config.reader import is_block, is_required, settings_of, type_of
from llamawright.config.scalars import BOOLEANS, choices_of
from llamawright.config.secret import Secret
from llamawright.config.spellings import OTHER_FORMS

INTRODUCTION = """\
# Settings

This page lists every key of a host file. The brackets give a key's type or its choices, with the
default in bold. A key with no type takes text, and a *switch* is `true` or `false`. "Block or its
`name`" means that `engine: auto` is short for `engine: {name: auto}`.

[Host files](host-files.md) explains how values are written, and the [glossary](glossary.md) has any
word that is new to you. `./inv reference` writes this page from the source.
"""
TYPE_NAMES = {bool: "switch", int: "number", float: "number", Path: "path", Secret: "secret"}
UNIT_NAMES = {"size": "size", "count": "number", "duration": "time"}
UNIT_STEPS = {"size": {"G": 1024, "M": 1}, "duration": {"d": 86400, "m": 60, "s": 1}}
LIKE_MODEL = ("draft", "mmproj", "adapter")  # the section on `model` describes their keys
Schema = dict[str, Any]
SCALAR = ["string", "number", "boolean"]  # to an editor, `2024` is not text


def settings_page() -> str:
    return "\n".join([INTRODUCTION, *_sections(HostFile, prefix="", described={})])


def _sections(kind: type, prefix: str, described: dict[Field[Any], str]) -> list[str]:
    """A block's settings, then those of the blocks inside it. Each is described once."""
    title = f"`{prefix.rstrip('.')}`" if prefix else "Top level"
    lines = [f"## {title}\n"]
    settings = settings_of(kind)
    shared = {name: described[field] for name, field in settings.items() if field in described}
    if shared:
        lines.append(f"- `{'`, `'.join(shared)}`: As in {next(iter(shared.values()))}.")
    own = {name: declared for name, declared in settings.items() if name not in shared}
    described |= dict.fromkeys(own.values(), title)
    subsections = []
    for name, declared in own.items():
        value_type = type_of(kind, name)
        inner_prefix = f"{prefix}{name}."
        shape = ""
        if get_origin(value_type) is tuple:
            value_type = get_args(value_type)[0]
            shape = "list"
        elif get_origin(value_type) is dict:
            value_type = get_args(value_type)[1]
            shape = "by name"
            inner_prefix += "NAME."
        form = ", ".join(filter(None, (shape, *_form(value_type, declared))))
        lines.append(f"- `{name}`{f' ({form})' if form else ''}: {rules_of(declared).help}")
        if is_block(value_type) and value_type is not Secret and name not in LIKE_MODEL:
            subsections += _sections(value_type, inner_prefix, described)
    return ["\n".join(lines) + "\n", *subsections]


def _form(kind: Any, declared: Field[Any]) -> list[str]:
    """A setting's choices or type, and its default, which shows the type well enough."""
    default = _default(declared)
    marked = [f"**{default}**"] if default else []
    if get_origin(kind) is Literal:
        choices = [f"**{each}**" if each == default else each for each in get_args(kind)]
        return choices + ([] if default in get_args(kind) else marked)
    if shorthand := getattr(kind, "SHORTHAND", None):
        return [f"block or its `{shorthand}`", *marked]
    unit = rules_of(declared).unit
    return marked or [
        UNIT_NAMES[unit] if unit else TYPE_NAMES.get(kind, "block" if is_block(kind) else "")
    ]


def _default(declared: Field[Any]) -> str:
    """A setting's default, as a host file would write it."""
    value = declared.default
    if is_required(declared):
        return "required"
    if isinstance(value, Secret):
        return f"{{env: {value.env}}}"
    if value in (MISSING, None, ()) or is_dataclass(value):
        return ""
    if isinstance(value, tuple):
        return f"[{', '.join(value)}]"
    if isinstance(value, bool):
        return str(value).lower()
    steps = UNIT_STEPS.get(rules_of(declared).unit or "", {})
    for suffix, step in steps.items():
        if value % step == 0:
            return f"{value // step}{suffix}"
    return f"{value}"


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
        if name == "keys":  # by name, too
            forms.append(
                {
                    "type": "object",
                    "additionalProperties": {"anyOf": [*forms[1:], {"type": "null"}]},
                }
            )
        properties[name] = {"description": rules.help, "anyOf": [*forms, {"type": "null"}]}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _forms(kind: Any, rules: Rules, definitions: dict[str, Schema]) -> list[Schema]:
    """The forms in which a value of that type may be written."""
    if kind is Any:
        return [{}]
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
