"""A YAML file as nodes that keep the user's text and line numbers, and the problems in it."""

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
NO_BREAK_SPACE = "\xa0"
# A line's indentation, its list dash, and its key with the gap after it.
LAYOUT = re.compile(r"^[ \xa0]*(-[ \xa0]+)?([\w.-]+:[ \xa0]+)?", re.MULTILINE)
MANY_CHOICES = 12
MOST_PROBLEMS = 100  # finding the advice for one takes milliseconds

Where = tuple[str | int, ...]  # the keys and list positions that lead to a value


class _Loader(yaml.BaseLoader):
    """Keeps every value as text, and refuses aliases and deep nesting.

    `safe_load` would guess a type for `no`, `12:30` or `0123456`.
    """

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        mark = event.start_mark
        if self.depth > DEEPEST:
            raise yaml.MarkedYAMLError(problem="the nesting is too deep", problem_mark=mark)
        if isinstance(event, yaml.AliasEvent):
            problem = "a value that starts with * is an alias"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class Document:
    def __init__(
        self, path: Path, content: bytes | None = None, may_be_empty: bool = False
    ) -> None:
        self.path = path
        self.marks: dict[Where, yaml.Mark] = {}
        self.names: dict[Where, str] = {}  # of the items of lists that have one
        self._problems: set[tuple[str, int, str]] = set()  # file, line, message
        text = read_text(path, LARGEST_MIB) if content is None else decoded(content, path)
        top = _parse(_with_plain_spaces(text), path)
        if top is None and not may_be_empty:
            raise BadInput(
                f"{path}:1: the file is empty. `llamawright init` writes one to start from."
            )
        self.top: yaml.Node = top or yaml.MappingNode("", [])

    def complain(self, where: Where, cause: str, fix: str, mark: yaml.Mark | None = None) -> None:
        """Record a problem, for `raise_problems` to report. With too many, reading ends here."""
        if len(self._problems) >= MOST_PROBLEMS:
            advice = f"the rest was not checked. Mend these {MOST_PROBLEMS} problems first."
            raise BadInput(f"{self._report()}\n{self.path}: {advice}")
        mark = mark or self._mark_near(where)
        file = mark.name if mark else str(self.path)
        line = mark.line + 1 if mark else 1
        parts = (self.names.get(where[:end], part) for end, part in enumerate(where, start=1))
        key = ".".join(part for part in parts if isinstance(part, str))
        place = f"{file}:{line}: {key}" if key else f"{file}:{line}"
        self._problems.add((file, line, f"{place}: {cause} {fix}"))

    def raise_problems(self) -> None:
        if self._problems:
            raise BadInput(self._report())

    def _report(self) -> str:
        return "\n".join(message for _, _, message in sorted(self._problems))

    def _mark_near(self, where: Where) -> yaml.Mark | None:
        """The position of that key, or of the closest one above it that the file has."""
        while where and where not in self.marks:
            where = where[:-1]
        return self.marks[where] if where else None


def _with_plain_spaces(text: str) -> str:
    """Drop the spaces that end a line, and make plain the no-break spaces that lay one out.

    Nobody can see either kind. Text pasted from a web page often has the second.
    """
    text = "\n".join(line.rstrip(f" \t{NO_BREAK_SPACE}") for line in text.split("\n"))
    if NO_BREAK_SPACE not in text:
        return text
    return LAYOUT.sub(lambda layout: layout[0].replace(NO_BREAK_SPACE, " "), text)


def _parse(text: str, path: Path) -> yaml.Node | None:
    try:
        loader = _Loader(text)
        loader.name = str(path)  # each mark takes it, so that merged files keep their own names
        top: yaml.Node | None = loader.get_single_node()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, path) from None
    except yaml.reader.ReaderError as error:
        line = text[: error.position].count("\n") + 1
        raise BadInput(
            f"{path}:{line}: not text: {error.reason}. Save the file as UTF-8."
        ) from None
    return top


def _syntax_error(error: yaml.MarkedYAMLError, path: Path) -> BadInput:
    # PyYAML tells these two cases from the others only in its wording.
    is_unclosed = re.search("quoted|flow|simple key", error.context or "")
    is_tab = "'\\t'" in str(error.problem)

    mark = error.problem_mark
    if is_unclosed and error.context_mark:
        mark = error.context_mark  # where the quote or bracket was opened, often far above
    line = mark.line + 1 if mark else 1
    if is_tab:
        fix = "Indent with spaces, not tabs."
    else:
        fix = "Check the indentation; quote a value that has : # * { or [."
    return BadInput(f"{path}:{line}: not YAML: {error.problem}. {fix}")


def closest_choice(word: str, choices: Iterable[str]) -> str | None:
    """The choice most like the word. Among many, chance alone gives one that is half alike."""
    by_lower_case = _by_lower_case(choices)
    cutoff = 0.5 if len(by_lower_case) < MANY_CHOICES else 0.7
    matches = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def nearest(word: str, choices: Iterable[str]) -> str:
    """Advice that names the closest valid choice, or all of them if none is close."""
    distinct = _by_lower_case(choices).values()
    closest = closest_choice(word, distinct)
    if closest is None:
        return f"Choose from: {', '.join(distinct)}."
    return f"Did you mean `{closest}`?"


def _by_lower_case(choices: Iterable[str]) -> dict[str, str]:
    return {choice.lower(): choice for choice in choices}
