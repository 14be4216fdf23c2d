"""Filling dataclasses from a document by their declared settings. Every problem is found in one pass."""

import re
from dataclasses import MISSING, Field, fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar, cast, get_args, get_origin

import yaml

from llamawright.agent.codec import hints_of, without_none
from llamawright.agent.errors import BadInput
from llamawright.agent.settings import Rules, rules_of
from llamawright.config import scalars
from llamawright.config.document import Document, Where, nearest

T = TypeVar("T")

NOTHING = ("", "~", "null", "Null", "NULL")
PLACEHOLDER = re.compile(r"CHANGE[-_]?ME|(?i:(\.example|\bexample\.(com|net|org))\.?(?![\w.-]))")
FREE_TEXT = ("args", "prompt", "expect", "chat_template_kwargs", "run")


def read(document: Document, kind: type[T]) -> T:
    value = _Reader(document).value(document.top, kind, Rules(""), ())
    document.raise_problems()
    return cast(T, value)


def value_of(kind: type, key: str, text: str) -> Any:
    """One setting's value, from a flag or an answer."""
    rules = rules_of(settings_of(kind)[key])
    try:
        _refuse_placeholder(text, rules)
        return scalars.convert(text, without_none(hints_of(kind)[key]), rules, Path())
    except scalars.Invalid as invalid:
        raise BadInput(f"{key}: {invalid.cause}", invalid.fix) from None


def settings_of(kind: type) -> dict[str, Field[Any]]:
    return {each.name: each for each in fields(kind) if "rules" in each.metadata}


def is_required(declared: Field[Any]) -> bool:
    return declared.default is MISSING and declared.default_factory is MISSING


class _Reader:
    """A value that is wrong is complained of and comes back as None; `read` then raises."""

    def __init__(self, document: Document) -> None:
        self.document = document

    def value(self, node: yaml.Node, kind: Any, rules: Rules, where: Where) -> Any:
        kind = without_none(kind)
        if get_origin(kind) is tuple:
            return self._list(node, get_args(kind)[0], rules, where)
        if get_origin(kind) is dict:
            entries = self._entries(node, where).items()
            return {key: self.value(item, get_args(kind)[1], rules, (*where, key)) for key, item in entries}
        if isinstance(kind, type) and is_dataclass(kind):
            return self._block(node, kind, where)
        return self._scalar(node, kind, rules, where)

    def _list(self, node: yaml.Node, kind: Any, rules: Rules, where: Where) -> tuple[Any, ...]:
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]  # one item needs no brackets
        for index, item in enumerate(items):
            self.document.marks[(*where, index)] = item.start_mark
        return tuple(self.value(item, kind, rules, (*where, index)) for index, item in enumerate(items))

    def _block(self, node: yaml.Node, kind: type, where: Where) -> Any:
        declared, shorthand = settings_of(kind), getattr(kind, "SHORTHAND", None)
        if shorthand and isinstance(node, yaml.ScalarNode):
            entries = {shorthand: cast(yaml.Node, node)}
        else:
            entries = self._entries(node, where, example=next(iter(declared)))
        values, misspelt = {}, ""
        for key, item in entries.items():
            if key not in declared:
                advice = self._where_it_belongs(key, kind) or nearest(key, declared)
                self.document.complain((*where, key), "there is no such setting.", advice)
                misspelt += advice
            elif not _is_nothing(item):
                values[key] = self.value(item, hints_of(kind)[key], rules_of(declared[key]), (*where, key))
        for key in (key for key, each in declared.items() if is_required(each) and key not in values):
            values[key] = None
            if f"`{key}`" not in misspelt and (entries or isinstance(node, yaml.MappingNode) or _is_nothing(node)):
                self.document.complain((*where, key), "this is required.", rules_of(declared[key]).help)
        return kind(**values)

    def _where_it_belongs(self, key: str, kind: type) -> str | None:
        for name in settings_of(kind):
            inner = without_none(hints_of(kind)[name])
            inner, place = (get_args(inner)[1], f"{name}.NAME") if get_origin(inner) is dict else (inner, name)
            if isinstance(inner, type) and is_dataclass(inner) and key in settings_of(inner):
                return f"Did you mean `{place}.{key}`? Indent it there."
        return None

    def _entries(self, node: yaml.Node, where: Where, example: str = "NAME") -> dict[str, yaml.Node]:
        if not isinstance(node, yaml.MappingNode):
            if not _is_nothing(node):
                # Not quoted, since a secret put where its place belongs would be shown.
                self.document.complain(
                    where, "this is the wrong type.", f"Write keys under it, as in `{example}: ...`."
                )
            return {}
        entries: dict[str, yaml.Node] = {}
        for key, item in node.value:
            mark = key.start_mark
            if not isinstance(key, yaml.ScalarNode):
                self.document.complain(where, "a key must be a plain word.", "Put a value with braces in quotes.", mark)
            elif key.value in entries:
                first = self.document.marks[(*where, key.value)].line + 1
                self.document.complain((*where, key.value), f"duplicate key, first on line {first}.", "Keep one.", mark)
            else:
                entries[key.value] = item
                self.document.marks[(*where, key.value)] = mark
        return entries

    def _scalar(self, node: yaml.Node, kind: Any, rules: Rules, where: Where) -> Any:
        try:
            if not isinstance(node, yaml.ScalarNode):
                shape = "a list" if isinstance(node, yaml.SequenceNode) else "a block of keys"
                raise scalars.Invalid(f"{shape} is the wrong type.", f"Write {scalars.expectation(kind, rules)}.")
            if not set(where) & set(FREE_TEXT):
                _refuse_placeholder(node.value, rules)
            return scalars.convert(node.value, kind, rules, self.document.path.parent)
        except scalars.Invalid as invalid:
            self.document.complain(where, invalid.cause, invalid.fix)
            return None


def _refuse_placeholder(text: str, rules: Rules) -> None:
    if PLACEHOLDER.search(text):
        raise scalars.Invalid(f"`{text}` is a placeholder.", f"Put yours here. {rules.help}")


def _is_nothing(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in NOTHING
