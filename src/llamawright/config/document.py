"""A YAML file as nodes that keep the user's own text and line numbers, and the problems found in it."""

import difflib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from llamawright.agent.errors import BadInput
from llamawright.config.text import decoded, read_text

LARGEST_MIB = 1
DEEPEST = 20
# Pasted from a web page, indentation and the gaps between keys and values are often no-break spaces.
LAYOUT = re.compile(r"^[ \xa0]*(-[ \xa0]+)?([\w.-]+:[ \xa0]+)?", re.MULTILINE)

Where = tuple[str | int, ...]


class _Loader(yaml.BaseLoader):
    """No guessing at types, as `safe_load` does with `no`, `12:30` or `0123456`."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent) or self.depth > DEEPEST:
            problem = "the nesting is too deep" if self.depth > DEEPEST else "a value that starts with * is an alias"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class Document:
    def __init__(self, path: Path, content: bytes | None = None, may_be_empty: bool = False) -> None:
        self.path = path
        self.marks: dict[Where, yaml.Mark] = {}
        self._problems: list[tuple[str, int, str]] = []
        top = self._parse(read_text(path, LARGEST_MIB) if content is None else decoded(content, path))
        if top is None and not may_be_empty:
            raise BadInput(f"{path}:1: the file is empty. The init task writes one to start from.")
        self.top: yaml.Node = top or yaml.MappingNode("", [])

    def complain(self, where: Where, cause: str, fix: str, mark: yaml.Mark | None = None) -> None:
        known = (self.marks[where[:size]] for size in range(len(where), 0, -1) if where[:size] in self.marks)
        mark = mark or next(known, None)
        file, line = (mark.name, mark.line + 1) if mark else (str(self.path), 1)
        key = ".".join(part for part in where if isinstance(part, str))
        self._problems.append((file, line, f"{file}:{line}: {f'{key}: ' if key else ''}{cause} {fix}"))

    def raise_problems(self) -> None:
        if self._problems:
            raise BadInput("\n".join(text for *_, text in sorted(set(self._problems))))

    def _parse(self, content: str) -> yaml.Node | None:
        content = "\n".join(line.rstrip(" \t\xa0") for line in content.split("\n"))  # unseen, so never meant
        if "\xa0" in content:
            content = LAYOUT.sub(lambda found: found[0].replace("\xa0", " "), content)
        try:
            loader = _Loader(content)
            loader.name = str(self.path)  # which each mark takes, so that merged files keep their own names
            top: yaml.Node | None = loader.get_single_node()
        except yaml.MarkedYAMLError as error:
            # An unclosed quote or bracket is noticed far below where it was opened.
            unclosed = error.context_mark if re.search("quoted|flow|simple key", error.context or "") else None
            mark = unclosed or error.problem_mark
            tab = "'\\t'" in str(error.problem)
            fix = (
                "Indent with spaces, not tabs."
                if tab
                else "Check the indentation; quote a value that has : # * { or [."
            )
            raise BadInput(f"{self.path}:{mark.line + 1 if mark else 1}: not YAML: {error.problem}. {fix}") from None
        except yaml.reader.ReaderError as error:
            line = content[: error.position].count("\n") + 1
            raise BadInput(f"{self.path}:{line}: not text: {error.reason}. Save the file as UTF-8.") from None
        return top


def nearest(word: str, choices: Iterable[str]) -> str:
    """Advice that names the closest valid choice."""
    by_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_case, n=1, cutoff=0.5 if len(by_case) < 12 else 0)
    listed = f"Choose from: {', '.join(by_case.values())}."
    return f"Did you mean `{by_case[close[0]]}`?" if close else listed
