"""Playbooks: short lists of named steps and the user's own commands. They hold no logic."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from llamawright.agent.errors import BadInput
from llamawright.agent.spec.settings import setting
from llamawright.config import folders
from llamawright.config.document import Document, nearest
from llamawright.config.reader import read


@dataclass(frozen=True, kw_only=True)
class Entry:
    SHORTHAND: ClassVar[str] = "step"

    step: str | None = setting("A built-in step.", None)
    run: str | None = setting("A shell command to run on the host.", None)
    name: str = setting("What to call it in the output.", "run")
    unless: str | None = setting(
        "A command that only looks; if it succeeds, `run` is skipped.", None
    )
    sudo: bool = setting("Run both as root.", False)


@dataclass(frozen=True, kw_only=True)
class Playbook:
    steps: tuple[Entry, ...] = setting("The steps, in order.")


def load_playbook(name: str, known_steps: Collection[str]) -> Playbook:
    document = Document(_file_of(name))
    entries = tuple(_in_lower_case(entry) for entry in read(document, Playbook).steps)
    for index, entry in enumerate(entries):
        where = ("steps", index)
        if (entry.step is None) == (entry.run is None):
            fix = "Write `- NAME` or `- run: ...`."
            document.complain(where, "an entry is a step or a command.", fix)
        elif entry.step is not None and entry.step not in known_steps:
            fix = nearest(entry.step, known_steps)
            document.complain(where, f"there is no step `{entry.step}`.", fix)
    document.raise_problems()
    return Playbook(steps=entries)


def _file_of(name: str) -> Path:
    """The user's playbook of that name, or else the package's."""
    search_path = folders.search_path("playbooks")
    files: dict[str, Path] = {}
    for folder in reversed(search_path):
        files |= folders.yaml_files(folder)
    if name not in files:
        cause = f"There is no playbook {name}.yaml in {search_path[0]}."
        raise BadInput(cause, nearest(name, files))
    return files[name]


def _in_lower_case(entry: Entry) -> Entry:
    return replace(entry, step=entry.step.lower()) if entry.step else entry
