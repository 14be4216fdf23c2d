"""One start of a llama-server, whatever kind of file it was found in."""

import re
from dataclasses import dataclass, field

PROGRAM = re.compile(
    r"(?:.*[/\\])?"
    r"(?:(?:ik[-_])?llama[-_]server[\w.-]*(?<!\.log)(?<!\.pid)(?<!\.service)|(?<=/)server)",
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


@dataclass
class Invocation:
    args: list[str]
    origin: str = ""  # the program's path or the image, which may tell the engine and the backend
    name: str = USUAL_NAME
    environment: dict[str, str] = field(default_factory=dict)
    folder: str | None = None
    wrapper: list[str] = field(default_factory=list)
    volumes: list[str] = field(default_factory=list)  # a container's, as its runtime is given them
    ports: list[str] = field(default_factory=list)
    has_environment_file: bool = False
    idle_seconds: str | None = None
    notes: list[str] = field(default_factory=list)
    front: Front | None = None
    names: list[str] = field(default_factory=list)  # by which clients asked that for it
    is_pinned: bool = False


def server_name(entry_name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "-", entry_name).strip("-_")
    return name[:LONGEST_SERVER_NAME] or USUAL_NAME
