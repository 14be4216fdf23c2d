"""The shapes of the agent's answers. Their field names are the keys that `--json` prints."""

from dataclasses import dataclass

from .hardware.facts import Facts
from .measure.phases import Phase
from .spec import Kind, SupervisorName
from .state import LastRun
from .tuning_records import Tuning


@dataclass(frozen=True)
class Detection:
    facts: Facts
    engine: str
    features: tuple[str, ...]
    cmake: dict[str, str]
    jobs: int


@dataclass(frozen=True)
class Site:
    """How the host runs things, which the unit templates need."""

    root: str
    agent_command: tuple[str, ...]
    supervisor: SupervisorName
    survives_logout: bool
    privileged_ports: tuple[str, ...]  # the slots that use a port below 1024, or may be rolled back to one
    unloading: tuple[str, ...]  # the slots that unload when idle, or may be rolled back to doing so
    has_gpu: bool
    device_groups: tuple[str, ...]


@dataclass(frozen=True)
class TheirServer:
    """One that the user runs, on a port that the host file wants."""

    title: str
    has_key: bool
    speeds: dict[Phase, float]


@dataclass(frozen=True)
class Limits:
    """What bounds a server's speed."""

    context: int
    bandwidth: float | None  # of the host's memory, in bytes a second
    bytes_per_token: dict[str, int]  # by depth
    speculating: bool
    tuned: bool
    hidden_vectors: bool


@dataclass(frozen=True)
class ServerStatus:
    listen: str
    port: int
    healthy: bool
    pid: int | None
    generation: str
    previous: tuple[str, ...]
    argv: tuple[str, ...]
    engine: str
    commit: str
    label: str
    built_at: float
    features: tuple[str, ...]
    model: str
    model_origin: str
    model_sha256: tuple[str, ...]
    speeds: dict[Phase, float]
    next_rebuild: float | None
    tuning: Tuning | None
    stale: tuple[str, ...]  # the facts that have changed since it was tuned
    kind: Kind = "chat"
    unloaded: bool = False  # for being idle; the next request loads it
    busy: bool = False
    uses_gpu: bool | None = None  # None where none is expected


@dataclass(frozen=True)
class HostStatus:
    servers: dict[str, ServerStatus]
    supervisor: SupervisorName
    due: tuple[str, ...]
    running: str | None
    last_run: LastRun | None
    agent: str = ""
    missing: tuple[str, ...] = ()  # servers that were asked for, and have never come up
