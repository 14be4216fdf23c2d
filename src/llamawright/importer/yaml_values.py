"""Reading YAML of which nothing can be assumed: a value of the wrong type counts as empty."""

import re
from typing import Any

import yaml

from llamawright.importer.words import Unreadable

MOST_KEYS = 10_000  # merges of merges double in size


class _TextLoader(yaml.SafeLoader):
    """Merges `<<` as YAML does, and keeps every value as text."""

    yaml_implicit_resolvers = {}  # noqa: RUF012

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        if len(node.value) > MOST_KEYS:
            raise Unreadable(node.start_mark.line + 1, "this block has too many keys")

    def untagged(self, _tag: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node, deep=True)
        return node.value


_TextLoader.yaml_constructors = {}
_TextLoader.add_multi_constructor("", _TextLoader.untagged)
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile("<<$"), ["<"])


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
    return value if isinstance(value, str) else ""


def items_of(value: Any) -> list[Any]:
    """A list's items. A text stands for a list of itself."""
    if isinstance(value, list):
        return value
    return [value] if text_of(value) else []


def texts_of(value: Any) -> list[str]:
    return list(filter(None, map(text_of, items_of(value))))
