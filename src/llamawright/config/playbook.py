"""Playbooks: short lists of named steps, and commands of the user's own. They hold no logic."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import ClassVar

from llamawright.agent.errors import BadInput
from llamawright.agent.settings import setting
from llamawright.config import folders
from llamawright.config.document import Document, nearest
from llamawright.config.reader import read


@dataclass(frozen=True, kw_only=True)
class Entry:
    SHORTHAND: ClassVar[str] = "step"

    step: str | None = setting("A built-in step.", None)
    run: str | None = setting("A shell command to run on the host.", None)
    name: str = setting("What to call it in the output.", "run")
    unless: str | None = setting("A command that only looks; if it succeeds, `run` is skipped.", None)
    sudo: bool = setting("Run both as root.", False)


@dataclass(frozen=True, kw_only=True)
class Playbook:
    steps: tuple[Entry, ...] = setting("The steps, in order.")


def load_playbook(name: str, known_steps: Collection[str]) -> Playbook:
    files = {
        stem: path for each in folders.search_path("playbooks")[::-1] for stem, path in folders.yaml_files(each).items()
    }
    if name not in files:
        raise BadInput(
            f"There is no playbook {name}.yaml in {folders.search_path('playbooks')[0]}.", nearest(name, files)
        )
    document = Document(files[name])
    entries = read(document, Playbook).steps
    playbook = Playbook(steps=tuple(replace(entry, step=entry.step and entry.step.lower()) for entry in entries))
    for index, entry in enumerate(playbook.steps):
        if (entry.step is None) == (entry.run is None):
            document.complain(("steps", index), "an entry is a step or a command.", "Write `- NAME` or `- run: ...`.")
        elif entry.step is not None and entry.step not in known_steps:
            document.complain(("steps", index), f"there is no step `{entry.step}`.", nearest(entry.step, known_steps))
    document.raise_problems()
    return playbook
