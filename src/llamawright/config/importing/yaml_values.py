"""Reading YAML of which nothing can be assumed: a value of the wrong type counts as empty."""

from typing import Any

import yaml

from llamawright.config.importing.words import Script, Unreadable


def parse_yaml(text: str) -> Any:
    try:
        return yaml.load(text, yaml.BaseLoader)  # every value as text
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else 1
        problem = getattr(error, "problem", "it is not text")
        raise Unreadable(line, f"not YAML: {problem}") from None


def block_of(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else ""


def texts_of(value: Any) -> list[str]:
    return list(filter(None, map(text_of, value))) if isinstance(value, list) else []


def all_words(script: Script) -> list[str]:
    """A script's lines as one command, since in YAML they need no backslashes."""
    return [word for command in script.commands for word in command]
