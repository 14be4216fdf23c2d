"""One start of a llama-server, whatever kind of file it was found in."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import count, pairwise
from typing import Any

from llamawright.agent.spec.door_spec import loosely
from llamawright.agent.system import processes
from llamawright.importer.words import is_flag

LLAMA_SERVE = r"(?<![\w.-])llama(?:\.exe)?[ \t]+server?\b"
SERVER = rf"(?:llama[-_]server|{LLAMA_SERVE})"
PROGRAM = re.compile(
    r"(?:.*[/\\])?"
    r"(?:(?:ik[-_])?llama[-_]server[\w.-]*(?<!\.log)(?<!\.pid)(?<!\.service)(?<!\.sh)"
    rf"|(?<=/)server|{LLAMA_SERVE})",
    re.DOTALL,
)
USUAL_NAME = "chat"
USUAL_PORT = processes.USUAL_PORTS[0]
USUAL_PORTS = tuple(map(str, processes.USUAL_PORTS))  # the second is a newer llama.cpp's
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
    entrypoint: list[str] = field(default_factory=list)  # if it is not the image's own
    files: dict[str, str] = field(default_factory=dict)  # texts that it is given, by inner path
    left_out: list[str] = field(default_factory=list)  # its other options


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
    is_llama_swap: bool = False  # so that the servers are in the file that it names

    def runs_in(self, outer: "Invocation") -> None:
        """Take on what holds for the container or the program that starts this one."""
        if not self.container:
            self.container = outer.container
            self.origin = f"{self.origin} {outer.origin}".strip()
            self.backend = self.backend or outer.backend
        self.may_have_a_key |= outer.may_have_a_key

    def stands_behind(self, front: Front, outer: "Invocation") -> None:
        """As `runs_in`, where what the outer container publishes is the front's."""
        container = outer.container and replace(outer.container, image="", shares_the_network=True)
        self.runs_in(replace(outer, container=container))
        self.wrapper = outer.wrapper + self.wrapper
        self.front = front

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


def with_serve_joined(words: list[str]) -> list[str]:
    """Make one word of `llama serve`, so that it is a program like the others."""
    for index, (program, command) in enumerate(pairwise(words)):
        if command in processes.SERVING_COMMANDS and PROGRAM.fullmatch(
            joined := f"{program} {command}"
        ):
            return [*words[:index], joined, *words[index + 2 :]]
    return words


def listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    shown = ", ".join(name[:LONGEST_NAME_SHOWN] for name in distinct[:MOST_NAMES_SHOWN])
    more = len(distinct) - MOST_NAMES_SHOWN
    return f"{shown} and {more} more" if more > 0 else shown


def of_entries(started: dict[str, list[Invocation]], omissions: list[str]) -> list[Invocation]:
    """Name each server after its entry in a file, and note the entries that have none."""
    if others := [name for name in started if not started[name]]:
        omissions.append(
            f"These entries start no llama-server, and are left out: {listed(others)}."
        )
    return [replace(each, name=server_name(name)) for name in started for each in started[name]]


def server_name(entry_name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "-", entry_name).strip("-_")
    return name[:LONGEST_SERVER_NAME] or USUAL_NAME


def free_name(name: str, taken: Iterable[str]) -> str:
    """The name, or it with a number, so that the door can tell it from the others."""
    known = set(map(loosely, taken))
    names = (name if number == 1 else f"{name[:56]}-{number}" for number in count(1))
    return next(each for each in names if loosely(each) not in known)
