"""Reading YAML of which nothing can be assumed: a value of the wrong type counts as empty."""

import re
from collections.abc import Callable
from itertools import count
from typing import Any

import yaml

from llamawright.importer.words import Unreadable

MOST_KEYS = 10_000  # merges of merges double in size
NUMBER = re.compile(r"[-+]?([0-9]{1,20}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
WORDS = {"true": True, "false": False, "null": None}


class _TextLoader(yaml.SafeLoader):
    """Merges `<<` as YAML does, and keeps every value as text."""

    yaml_implicit_resolvers = {}  # noqa: RUF012

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        if len(node.value) > MOST_KEYS:
            raise Unreadable(node.start_mark.line + 1, "this block has too many keys")

    def untagged(self, _tag: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            block = self.construct_mapping(node, deep=True)
            return {str(key): value for key, value in block.items()}
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node, deep=True)
        return Quoted(node.value) if getattr(node, "style", None) else node.value


_TextLoader.yaml_constructors = {}
_TextLoader.add_multi_constructor("", _TextLoader.untagged)
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile("<<$"), ["<"])


class Quoted(str):
    """A text that was in quotes, and so is no number, whatever it holds."""


def parse_yaml(text: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else 1
        problem = getattr(error, "problem", "it is not text")
        raise Unreadable(line, f"not YAML: {problem}") from None


def block_of(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def text_of(value: Any) -> str:
    return str(value) if isinstance(value, str) else ""  # no longer `Quoted`


def typed(value: Any, expand: Callable[[str], str]) -> Any:
    """Expand each text. One that was not in quotes, or is all macro, may then be a number."""
    budget = count(MOST_KEYS, -1)  # lists of aliases double in size too

    def convert(item: Any) -> Any:
        if next(budget) < 0:
            raise Unreadable(1, "a block has too many values")
        if isinstance(item, dict):
            return {key: convert(inner) for key, inner in item.items()}
        if isinstance(item, list):
            return [convert(inner) for inner in item]
        text = str(expand(item))
        if isinstance(item, Quoted) and not re.fullmatch(r"\$\{[^}]*\}", item):
            return text
        if NUMBER.fullmatch(text):
            return int(text) if text.lstrip("+-").isdigit() else float(text)
        return WORDS.get(text.lower(), text)

    return convert(value)


def items_of(value: Any) -> list[Any]:
    """A list's items. A text stands for a list of itself."""
    if isinstance(value, list):
        return value
    return [value] if text_of(value) else []


def texts_of(value: Any) -> list[str]:
    return list(filter(None, map(text_of, items_of(value))))
