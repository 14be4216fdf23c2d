"""From the text of one value to what its declaration says it is."""

import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from llamawright.agent.spec.settings import Rules
from llamawright.config.document import nearest

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
MULTIPLIERS = {
    "size": {"m": 1, "g": 1024, "t": 1024**2},
    "count": {"k": 1024},
    "duration": {"s": 1, "m": 60, "h": 3600, "d": 86400},
}
UNIT_EXPECTATIONS = {
    "size": "a size, such as 16G or 512M",
    "count": "a whole number, such as 4096 or 64k",
    "duration": "a time, such as 90s, 15m, 2h or 3d",
}
TYPE_EXPECTATIONS = {bool: "true or false", int: "a whole number", float: "a number"}
STORED_UNITS = {"size": " MiB", "duration": " s"}
# A suffix's first letter is its key in MULTIPLIERS.
QUANTITY = re.compile(
    r"(?P<number>\d+(?:\.\d+)?) *"
    r"(?P<suffix>[kmgt]i?b?|s(?:ec(?:ond)?s?)?|min(?:ute)?s?|h(?:ours?)?|d(?:ays?)?)?"
)
NUL_OR_SURROGATE = re.compile(r"[\0\ud800-\udfff]")
PASSWORD_OR_TOKEN = re.compile(r":.*@|![^=]*=")


class Invalid(Exception):
    def __init__(self, cause: str, fix: str) -> None:
        self.cause = cause
        self.fix = fix


def convert(text: str, kind: Any, rules: Rules, folder: Path) -> Any:
    """The value of type `kind` that the text stands for. A path is relative to `folder`."""
    if NUL_OR_SURROGATE.search(text):
        raise Invalid("holds a character that no program can be given.", "Remove it.")
    if get_origin(kind) is Literal:
        return _choose(text, choices_of(kind), "is not one of the choices.")
    if kind is bool:
        return _choose(text, BOOLEANS, "is not true or false.")
    if kind in (int, float):
        number = _number(text.strip(), kind, rules)
        _check_bounds(number, rules)
        return number
    if rules.pattern and not re.fullmatch(rules.pattern, text):
        shown = "this" if PASSWORD_OR_TOKEN.search(text) else f"`{text}`"
        raise Invalid(f"{shown} is not in the right form.", f"For example: {rules.example}")
    return controller_path(text, folder) if kind is Path else text


def choices_of(kind: Any) -> dict[str, str]:
    """Each choice by its spellings. A program that rewrites YAML turns `on` into `true`."""
    choices = {choice: choice for choice in get_args(kind)}
    if "on" in choices:
        choices |= {word: "on" if is_true else "off" for word, is_true in BOOLEANS.items()}
    return choices


def controller_path(text: str, folder: Path) -> Path:
    """An absolute path on the controller. A relative one starts from `folder`."""
    expanded = os.path.expanduser(text)  # noqa: PTH111
    return Path(os.path.normpath(folder.absolute() / expanded))


def expectation(kind: Any, rules: Rules) -> str:
    """What a value of that type looks like, in words."""
    if get_origin(kind) is Literal:
        return f"one of {', '.join(get_args(kind))}"
    if rules.unit:
        return UNIT_EXPECTATIONS[rules.unit]
    return TYPE_EXPECTATIONS.get(kind, "text (in quotes, if it has braces or a colon)")


def _choose(text: str, choices: dict[str, Any], complaint: str) -> Any:
    for choice, value in choices.items():
        if choice.lower() == text.lower():
            return value
    raise Invalid(f"`{text}` {complaint}", nearest(text, choices))


def _number(text: str, kind: type, rules: Rules) -> float:
    with suppress(ValueError, OverflowError):
        if rules.unit:
            value: float = _quantity(text, MULTIPLIERS[rules.unit])
        elif kind is float:
            value = float(text.removesuffix("%"))
        else:
            value = int(text)
        if math.isfinite(value):
            return value
    raise Invalid(f"`{text}` is the wrong type.", f"Write {expectation(kind, rules)}.")


def _quantity(text: str, multipliers: dict[str, int]) -> int:
    """Read a number with an optional suffix, such as `16G`, or raise ValueError."""
    match = QUANTITY.fullmatch(text.lower())
    if not match:
        raise ValueError(text)
    if not match["suffix"]:
        return int(match["number"])
    letter = match["suffix"][0]
    if letter not in multipliers:
        raise ValueError(text)
    return round(float(match["number"]) * multipliers[letter])


def _check_bounds(value: float, rules: Rules) -> None:
    unit = STORED_UNITS.get(rules.unit or "", "")
    if rules.minimum is not None and value < rules.minimum:
        raise Invalid(f"{value}{unit} is too small.", f"The least is {rules.minimum}{unit}.")
    if rules.maximum is not None and value > rules.maximum:
        raise Invalid(f"{value}{unit} is too large.", f"The most is {rules.maximum}{unit}.")


def parses(parser: Callable[[str], object], text: str) -> bool:
    try:
        parser(text)
    except (ValueError, re.error, RecursionError):
        return False
    return True
