"""From the text of one value to what its declaration says it is."""

import math
import os
import re
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from llamawright.agent.settings import Rules
from llamawright.config.document import nearest

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
UNITS: dict[str, tuple[dict[str, int], str]] = {
    "size": ({"": 1, "m": 1, "g": 1024, "t": 1024**2}, "a size, such as 16G or 512M"),
    "count": ({"": 1, "k": 1024}, "a whole number, such as 4096 or 64k"),
    "duration": ({"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}, "a time, such as 90s, 15m, 2h or 3d"),
}
UNIT_SPELLINGS = r"(?:([kmgt])i?b?|(s)(?:ec(?:ond)?s?)?|(m)in(?:ute)?s?|(h)(?:ours?)?|(d)(?:ays?)?)?"


class Invalid(Exception):
    def __init__(self, cause: str, fix: str) -> None:
        self.cause = cause
        self.fix = fix


def convert(text: str, kind: Any, rules: Rules, folder: Path) -> Any:
    if re.search(r"[\0\ud800-\udfff]", text):
        raise Invalid("holds a character that no program can be given.", "Remove it.")
    if get_origin(kind) is Literal:
        return _choose(text, {choice: choice for choice in get_args(kind)}, "is not one of the choices.")
    if kind is bool:
        return _choose(text, BOOLEANS, "is not true or false.")
    if kind in (int, float):
        return _within_bounds(_number(text.strip(), kind, rules), rules)
    if rules.pattern and not re.fullmatch(rules.pattern, text):
        shown = "this" if re.search(r":.*@|![^=]*=", text) else f"`{text}`"  # it may hold a password or a token
        raise Invalid(f"{shown} is not in the right form.", f"For example: {rules.example}")
    return controller_path(text, folder) if kind is Path else text


def controller_path(text: str, folder: Path) -> Path:
    """A relative path starts from the folder of the file that holds it."""
    return Path(os.path.normpath(folder.absolute() / os.path.expanduser(text)))  # noqa: PTH111


def expectation(kind: Any, rules: Rules) -> str:
    if get_origin(kind) is Literal:
        return f"one of {', '.join(get_args(kind))}"
    names = {bool: "true or false", int: "a whole number", float: "a number"}
    return UNITS[rules.unit][1] if rules.unit else names.get(kind, "text (in quotes, if it has braces or a colon)")


def _choose(text: str, choices: dict[str, Any], complaint: str) -> Any:
    for choice, value in choices.items():
        if choice.lower() == text.lower():
            return value
    raise Invalid(f"`{text}` {complaint}", nearest(text, choices))


def _number(text: str, kind: type, rules: Rules) -> float:
    try:
        if not rules.unit:
            value: float = kind(text.removesuffix("%") if kind is float else text)
        elif match := re.fullmatch(rf"(\d+(?:\.\d+)?) *{UNIT_SPELLINGS}", text.lower()):
            unit = "".join(filter(None, match.groups()[1:]))
            value = int(match[1]) if not unit else round(float(match[1]) * UNITS[rules.unit][0][unit])
        else:
            value = math.nan
        if math.isfinite(value):
            return value
    except (ValueError, KeyError, OverflowError):
        pass
    raise Invalid(f"`{text}` is the wrong type.", f"Write {expectation(kind, rules)}.")


def _within_bounds(value: float, rules: Rules) -> float:
    unit = {"size": " MiB", "duration": " s"}.get(rules.unit or "", "")
    if rules.minimum is not None and value < rules.minimum:
        raise Invalid(f"{value}{unit} is too small.", f"The least is {rules.minimum}{unit}.")
    if rules.maximum is not None and value > rules.maximum:
        raise Invalid(f"{value}{unit} is too large.", f"The most is {rules.maximum}{unit}.")
    return value
