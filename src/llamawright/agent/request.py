"""What the controller, or the host's own timer, asks of the agent."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from . import codec
from .layout import Layout
from .measure.work import Work
from .spec import FilePart, Scope, Spec
from .state import FORMAT, read_versioned

CARRIED_VARIABLES = re.compile(
    r"PATH|HOME|XDG_CONFIG_HOME|(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE"
    r"|GIT_SSL_CAINFO|PIP_\w+|CCACHE_\w+|HF_ENDPOINT|VULKAN_SDK"
)
ADMIN_PATH = ("/usr/sbin", "/sbin")  # useradd and modinfo


@dataclass(frozen=True)
class Notifier:
    kind: Literal["ntfy", "webhook", "ping", "command"]
    url: str = field(default="", repr=False)
    token: str = field(default="", repr=False)
    command: tuple[str, ...] = ()


@dataclass(frozen=True)
class Served:
    engine: str
    commit: str
    model_sha256: tuple[str, ...]
    key: str | None = field(default=None, repr=False)  # added for a restore; the controller keeps it apart


@dataclass(frozen=True)
class Arguments:
    server: str | None = None
    units: dict[str, str] = field(default_factory=dict)
    notifiers: tuple[Notifier, ...] = ()
    hf_token: str | None = field(default=None, repr=False)
    if_due: bool = False
    take_over: bool = False
    force: bool = False
    restore: dict[str, Served] = field(default_factory=dict)
    bad: str | None = None
    context: int | None = None
    concurrency: int | None = None
    dry: bool = False
    generation: str | None = None
    part: FilePart | None = None
    log: str | None = None
    lines: int = 50
    follow: bool = False
    work: Work | None = field(default=None, repr=False)
    budget: int = 0
    skip: tuple[str, ...] = ()
    lossy: bool = False
    other_models: tuple[str, ...] = ()
    depths: tuple[int, ...] = ()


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
    verb: Literal["ask", "look", "apply"]
    subject: str
    setup: Setup
    arguments: Arguments = Arguments()
    provisioning: bool = False  # only then is the login's environment taken anew


def load_setup(layout: Layout) -> Setup:
    return codec.decode(Setup, read_versioned(layout.setup))


def carried_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that reach a build, so that one from a timer is the same as one from a login."""
    carried = {name: value for name, value in environment.items() if CARRIED_VARIABLES.fullmatch(name)}
    folders = [folder for folder in carried.get("PATH", os.defpath).split(":") if folder.startswith("/")]
    return carried | {"PATH": ":".join(dict.fromkeys([*folders, *ADMIN_PATH]))}


def enter_environment(setup: Setup) -> None:
    os.environ.clear()
    os.environ.update(setup.environment, LC_ALL="C.UTF-8", XDG_RUNTIME_DIR=f"/run/user/{os.geteuid()}")
    os.umask(0o022)
    os.chdir("/")
