"""What the controller, or the host's own timer, asks of the agent."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ..store import codec
from . import Scope, Spec

CARRIED_VARIABLES = re.compile(
    r"PATH|HOME|XDG_(CONFIG|CACHE)_HOME|(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)"
    r"|GIT_SSL_CAINFO|(REQUESTS|CURL)_CA_BUNDLE|PIP_\w+|CCACHE_\w+|HF_ENDPOINT|VULKAN_SDK"
)
ADMIN_PATH = ("/usr/sbin", "/sbin")  # useradd and modinfo
Verb = Literal["ask", "look", "apply"]
NotifierKind = Literal["ntfy", "discord", "slack", "webhook", "ping", "command"]
USUAL_PROGRAM = "llamawright"
FORMAT = 2  # of what is stored. Format 1 lacks only fields that have defaults.


@dataclass(frozen=True)
class Notifier:
    kind: NotifierKind
    url: str = field(default="", repr=False)
    token: str = field(default="", repr=False)
    command: tuple[str, ...] = ()


@dataclass(frozen=True)
class Served:
    """What a server ran, as the controller remembers it in case the host is lost."""

    engine: str
    commit: str
    model_sha256: tuple[str, ...]
    key: str | None = field(default=None, repr=False)  # only in a restore; it is stored apart


@dataclass(frozen=True)
class Setup:
    """The host file and its surroundings. It is stored, so that the host needs no controller."""

    spec: Spec
    scope: Scope
    home: str = ""
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    format: int = FORMAT


@dataclass(frozen=True)
class Request:
    verb: Verb
    operation: str  # the name of its class, in `operations.queries` or `operations.changes`
    arguments: dict[str, Any] = field(repr=False)
    setup: Setup
    provisioning: bool = False  # only then is the login's environment taken anew
    debug: bool = False  # the caller wants the debug log's lines as they come
    program: str = USUAL_PROGRAM  # how the caller started us, for the hints in later messages


def parse_notifiers(data: Any) -> tuple[Notifier, ...]:
    return tuple(codec.decode(Notifier, dict(each)) for each in data["notifiers"])


def carried_environment(login: Mapping[str, str]) -> dict[str, str]:
    """Pick the variables that reach a build, so that a timer's is the same as a login's."""
    carried = {name: value for name, value in login.items() if CARRIED_VARIABLES.fullmatch(name)}
    folders = carried.get("PATH", os.defpath).split(":")
    absolute = [folder for folder in folders if folder.startswith("/")]
    carried["PATH"] = ":".join(dict.fromkeys([*absolute, *ADMIN_PATH]))
    return carried


def enter_environment(setup: Setup) -> None:
    """Give this process the setup's environment, and no other."""
    os.environ.clear()
    os.environ.update(setup.environment)
    os.environ["LC_ALL"] = "C.UTF-8"
    os.environ["XDG_RUNTIME_DIR"] = f"/run/user/{os.geteuid()}"
    os.umask(0o022)
    os.chdir("/")
