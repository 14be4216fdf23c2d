"""One start of a llama-server, whatever kind of file it was found in."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from llamawright.importer.words import is_flag

PROGRAM = re.compile(
    r"(?:.*[/\\])?"
    r"(?:(?:ik[-_])?llama[-_]server[\w.-]*(?<!\.log)(?<!\.pid)(?<!\.service)(?<!\.sh)|(?<=/)server)",
    re.DOTALL,
)
USUAL_NAME = "chat"
USUAL_PORT = 8080
# Limits on a note that lists what is left out.
MOST_NAMES_SHOWN = 12
LONGEST_NAME_SHOWN = 40
LONGEST_SERVER_NAME = 60


@dataclass
class Front:
    """The program that stood before several servers, and for which a door will stand."""

    listen: str
    port: str
    max_loaded: str | None
    has_key: bool | None = None  # None where that is not known
    notes: list[str] = field(default_factory=list)
    more: dict[str, Any] = field(default_factory=dict)  # of the door's settings


@dataclass(frozen=True)
class Published:
    """A container's port, and where the host offers it."""

    inside: str
    address: str
    outside: str


@dataclass
class Container:
    image: str = ""
    volumes: dict[str, str] = field(default_factory=dict)  # the host's folders, by the inner ones
    ports: list[Published] = field(default_factory=list)
    shares_the_network: bool = False


@dataclass
class Invocation:
    args: list[str]
    origin: str = ""  # the program's path or the image, which may tell the engine and the backend
    name: str = USUAL_NAME
    environment: dict[str, str] = field(default_factory=dict)
    folder: str | None = None
    wrapper: list[str] = field(default_factory=list)
    container: Container | None = None
    backend: str | None = None  # where more than the flags tell it
    may_have_a_key: bool = False  # in something that cannot be read
    may_be_private: bool = False  # likewise, whatever `--host` says
    idle_seconds: str | None = None
    notes: list[str] = field(default_factory=list)
    front: Front | None = None
    names: list[str] = field(default_factory=list)  # by which clients asked that for it
    parameters: dict[str, dict[str, Any]] = field(default_factory=dict)  # by name, for requests
    is_pinned: bool = False

    def lacks(self, what: str) -> None:
        """Note variables that the server may have, and that cannot be read."""
        self.may_have_a_key = True
        self.notes.append(f"{what} is not read. Carry over any LLAMA_ARG_* variable in it by hand.")

    def add_loose(self, words: list[str]) -> None:
        """Take flags from lines that no backslash joins to the command."""
        if not words:
            return
        if self.args:  # else the command was only listed, a flag to a line
            names = ", ".join(word.partition("=")[0] for word in words if is_flag(word))
            self.notes.append(
                f"No backslash joins these to the command, so your server may not have had them: "
                f"{names}. They are taken as meant."
            )
            self.may_be_private |= "--host" in names
        self.args += words


def listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))[:MOST_NAMES_SHOWN]
    return ", ".join(name[:LONGEST_NAME_SHOWN] for name in distinct)


def server_name(entry_name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "-", entry_name).strip("-_")
    return name[:LONGEST_SERVER_NAME] or USUAL_NAME
