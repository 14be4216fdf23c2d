"""The settings reference, written from the settings' own declarations."""

from dataclasses import MISSING, Field, is_dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from llamawright.agent.settings import rules_of
from llamawright.config.host_file import HostFile
from llamawright.config.reader import is_block, is_required, settings_of, type_of
from llamawright.config.secret import Secret

INTRODUCTION = """\
# Settings

Every key of a host file. `./inv reference` writes this page from the code.
[Host files](host-files.md) explains how sizes, times, lists and secrets are written.
"""
TABLE_HEAD = ("| Key | Type | Default | Meaning |", "| --- | --- | --- | --- |")
TYPE_NAMES = {
    bool: "true or false",
    int: "whole number",
    float: "number",
    str: "text",
    Path: "path",
    Secret: "secret",
}
UNIT_NAMES = {"size": "size", "count": "whole number", "duration": "time"}
UNIT_STEPS = {"size": {"G": 1024, "M": 1}, "duration": {"d": 86400, "m": 60, "s": 1}}
LIKE_MODEL = ("draft", "mmproj")  # the section on `model` describes their keys


def settings_page() -> str:
    return "\n".join([INTRODUCTION, *_sections(HostFile, prefix="")])


def _sections(kind: type, prefix: str) -> list[str]:
    """The table of a block's settings, then those of the blocks inside it."""
    title = f"`{prefix.rstrip('.')}`" if prefix else "Top level"
    lines = [f"## {title}\n", *TABLE_HEAD]
    subsections = []
    for name, declared in settings_of(kind).items():
        value_type = type_of(kind, name)
        inner_prefix = f"{prefix}{name}."
        shape = ""
        if get_origin(value_type) is tuple:
            value_type = get_args(value_type)[0]
            shape = "list of "
        elif get_origin(value_type) is dict:
            value_type = get_args(value_type)[1]
            shape = "names, each with "
            inner_prefix += "NAME."
        shape += _type_name(value_type, declared)
        lines.append(f"| `{name}` | {shape} | {_default(declared)} | {rules_of(declared).help} |")
        if is_block(value_type) and value_type is not Secret and name not in LIKE_MODEL:
            subsections += _sections(value_type, inner_prefix)
    return ["\n".join(lines) + "\n", *subsections]


def _type_name(kind: Any, declared: Field[Any]) -> str:
    if get_origin(kind) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(kind))
    if shorthand := getattr(kind, "SHORTHAND", None):
        return f"block, or only its `{shorthand}`"
    if unit := rules_of(declared).unit:
        return UNIT_NAMES[unit]
    return TYPE_NAMES.get(kind, "block")


def _default(declared: Field[Any]) -> str:
    """A setting's default, as a host file would write it."""
    value = declared.default
    if is_required(declared):
        return "required"
    if isinstance(value, Secret):
        return f"`{{env: {value.env}}}`"
    if value in (MISSING, None, ()) or is_dataclass(value):
        return ""
    if isinstance(value, tuple):
        return f"`[{', '.join(value)}]`"
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    steps = UNIT_STEPS.get(rules_of(declared).unit or "", {})
    for suffix, step in steps.items():
        if value % step == 0:
            return f"`{value // step}{suffix}`"
    return f"`{value}`"
