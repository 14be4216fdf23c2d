"""The settings reference, written from the settings' own declarations."""

from dataclasses import MISSING, Field, is_dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from llamawright.agent.codec import hints_of, without_none
from llamawright.agent.settings import rules_of
from llamawright.config.host_file import HostFile
from llamawright.config.reader import is_required, settings_of
from llamawright.config.secret import Secret

INTRODUCTION = """\
# Settings

Every key of a host file. `./inv reference` writes this page from the code.
[Host files](host-files.md) explains how sizes, times, lists and secrets are written.
"""
TYPE_NAMES = {bool: "true or false", int: "whole number", float: "number", str: "text", Path: "path", Secret: "secret"}
UNIT_NAMES = {"size": "size", "count": "whole number", "duration": "time"}
UNIT_STEPS = {"size": {"G": 1024, "M": 1}, "duration": {"d": 86400, "m": 60, "s": 1}}


def settings_page() -> str:
    return "\n".join([INTRODUCTION, *_sections(HostFile, "")])


def _sections(kind: type, prefix: str) -> list[str]:
    title = f"`{prefix.rstrip('.')}`" if prefix else "Top level"
    rows, below = [f"## {title}\n", "| Key | Type | Default | Meaning |", "| --- | --- | --- | --- |"], []
    for name, declared in settings_of(kind).items():
        hint = without_none(hints_of(kind)[name])
        container = get_origin(hint)
        inner = get_args(hint)[container is dict] if container in (tuple, dict) else hint
        shape = {tuple: "list of ", dict: "names, each with "}.get(container, "") + _type_name(inner, declared)
        rows.append(f"| `{name}` | {shape} | {_default(declared)} | {rules_of(declared).help} |")
        if isinstance(inner, type) and is_dataclass(inner) and inner is not Secret and name not in ("draft", "mmproj"):
            below += _sections(inner, f"{prefix}{name}.{'NAME.' if container is dict else ''}")
    return ["\n".join(rows) + "\n", *below]


def _type_name(kind: Any, declared: Field[Any]) -> str:
    if get_origin(kind) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(kind))
    if shorthand := getattr(kind, "SHORTHAND", None):
        return f"block, or only its `{shorthand}`"
    return UNIT_NAMES.get(rules_of(declared).unit or "") or TYPE_NAMES.get(kind, "block")


def _default(declared: Field[Any]) -> str:
    value = declared.default
    if is_required(declared):
        return "required"
    if isinstance(value, Secret):
        return f"`{{env: {value.env}}}`"
    if value in (MISSING, None, ()) or is_dataclass(value):
        return ""
    for suffix, step in UNIT_STEPS.get(rules_of(declared).unit or "", {}).items():
        if value % step == 0:
            return f"`{value // step}{suffix}`"
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"
