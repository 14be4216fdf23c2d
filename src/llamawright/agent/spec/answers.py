"""The shapes of the agent's answers. Their field names are the keys that `--json` prints."""

from dataclasses import dataclass, field
from typing import Literal

from ..hardware.facts import Facts
from ..measure.phases import Phase
from ..models.ollama_store import OllamaModel
from ..store.codec import stored_as
from ..store.records import Alert, Fault, Tuning
from ..store.state import LastRun
from . import CacheType, Kind, SupervisorName
from .traits import Traits

Fit = Literal["gpu", "split", "ram", "no"]
Basis = Literal["measured", "computed", "rule of thumb"]


@dataclass(frozen=True)
class Detection:
    facts: Facts
    engine: str
    features: tuple[str, ...]
    cmake: dict[str, str]
    jobs: int


@dataclass(frozen=True)
class UnitContext:
    """How the host runs things, which the unit templates need."""

    root: str
    agent_command: tuple[str, ...]
    supervisor: SupervisorName
    survives_logout: bool
    privileged_ports: tuple[str, ...]  # the services that use a port below 1024
    has_gpu: bool
    device_groups: tuple[str, ...]
    can_sandbox: bool = True  # whether a unit may have a view of the files of its own
    cpu_weight: int = 100  # for the servers, the trial, the door and its loader
    nice: int = 0  # likewise


@dataclass(frozen=True)
class DeviceAccess:
    faults: dict[str, str]  # by the path of each device that the server could not use
    group: int  # the one that should own them


@dataclass(frozen=True)
class TheirServer:
    """One that the user runs, on a port that the host file wants."""

    title: str
    has_key: bool
    is_on_the_network: bool  # and not only on loopback
    lacks: str | None  # of what it needs to start again
    speeds: dict[Phase, float]


@dataclass(frozen=True)
class Ollama:
    title: str  # of what its settings were read from
    store: str
    variables: dict[str, str]
    is_running: bool
    starts_at_boot: bool
    needs_root: bool  # to stop it
    published: tuple[str, ...] | None  # its container's ports, if that has a network of its own
    busy_ports: tuple[int, ...]  # of the whole machine
    is_readable: bool = True
    models: list[OllamaModel] = field(default_factory=list)


@dataclass(frozen=True)
class RunningServer:
    """One of the user's own, as its process shows it. Its secrets are left out."""

    pid: int
    program: str
    args: tuple[str, ...]
    environment: dict[str, str]
    is_readable: bool  # another user's folder, environment and libraries take root
    folder: str
    port: int
    volumes: dict[str, str]  # the host's folders, by the process's own
    published: tuple[str, ...] | None  # None where it shares the host's network
    backend: str | None
    cpus: tuple[int, ...]  # those that it is pinned to
    starter: str  # its parent's program
    files: dict[str, str]  # a router's presets


@dataclass(frozen=True)
class Difference:
    setting: str
    now: str | None  # None where it is unset
    wanted: str | None


@dataclass(frozen=True)
class CommandChange:
    now: tuple[str, ...]  # empty for a new server
    wanted: tuple[str, ...]  # empty for one that is to go


@dataclass(frozen=True)
class Differences:
    settings: list[Difference]
    commands: dict[str, CommandChange]  # by server, where they differ


@dataclass(frozen=True)
class KeptGeneration:
    generation: str
    server: str
    role: Literal["serving", "rollback", "record"]
    build: str
    model: str
    size: int  # of its build and models, which others may share
    speeds: dict[Phase, float]


@dataclass(frozen=True)
class Stored:
    """A model or a build."""

    name: str
    path: str
    size: int
    generations: tuple[str, ...]  # those that use it
    is_ours: bool = True  # or else a file of the user's, which is never removed


@dataclass(frozen=True)
class Inventory:
    generations: list[KeptGeneration]
    models: list[Stored]
    builds: list[Stored]
    size: int  # of the whole root
    freeable: int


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
    alias: str | None = None
    unloaded: bool = False  # for being idle or in the way; the next request loads it
    busy: bool = False
    uses_gpu: bool | None = None  # None where none is expected
    stopped: bool = False  # with the stop task
    fault: Fault | None = field(default=None, metadata=stored_as("ailment"))  # as the watch has it
    restarts: int = 0
    speeds_busy: bool = False  # they were measured while the machine had other work
    tunes_itself: bool = False
    search_waits: str | None = None  # why the host's own search, which is due, is not running
    has_page: bool = True  # the engine's own, for chat in a browser
    prebuilt: bool = False  # it runs upstream's archive
    awaits_own_build: bool = False  # which is to replace that


@dataclass(frozen=True)
class DoorStatus:
    listen: str
    port: int
    hostname: str | None
    tls: bool
    healthy: bool
    models: dict[str, str]  # each name that it knows, with a server's kind or `remote`
    wait: int = 0  # the seconds for which it may keep a request waiting


@dataclass(frozen=True)
class OfferedModel:
    """What clients get by one name."""

    kind: str  # a server's, or `remote`
    traits: Traits = field(default_factory=Traits)  # nothing is known of a remote
    same_as: str | None = None  # an earlier name that gives the very same answers

    @property
    def chats(self) -> bool:
        return self.kind in ("chat", "remote")


@dataclass(frozen=True)
class NamedKey:
    name: str
    value: str = field(repr=False)
    models: dict[str, str]  # the names that it may use, as `DoorStatus` has them


@dataclass(frozen=True)
class MemoryStatus:
    """In bytes. A server with no process is in neither table."""

    total: int = 0
    ram: dict[str, int] = field(default_factory=dict)  # by server, with the weights that it maps
    vram: dict[str, int] = field(default_factory=dict)  # where the driver tells


@dataclass(frozen=True)
class PastAlert:
    at: float
    headline: str


@dataclass(frozen=True)
class HostStatus:
    servers: dict[str, ServerStatus]
    supervisor: SupervisorName
    due: tuple[str, ...]
    running: str | None
    last_run: LastRun | None
    agent: str = ""
    missing: tuple[str, ...] = ()  # servers that were asked for, and have never come up
    watched: bool = False
    alerts: tuple[Alert, ...] = ()
    door: DoorStatus | None = None
    progress: str | None = None  # of the job that is running
    agent_version: str = ""
    rebuild_waits: str | None = None  # why the last check put off the rebuild that is due
    memory: MemoryStatus = field(default_factory=MemoryStatus)
    past_alerts: tuple[PastAlert, ...] = ()  # those of the last day that are over
    has_another_agent: bool = False  # than the controller's, even one of the same release


@dataclass(frozen=True)
class ChatPiece:
    text: str = field(repr=False)
    thinking: str = field(repr=False)


@dataclass
class ChatResult:
    """How an answer ended. The figures are the server's own, where it gives them."""

    model: str
    finish_reason: str = ""
    prompt_tokens: int = 0  # that it had to read
    answer_tokens: int = 0
    prompt_speed: float | None = None
    generation_speed: float | None = None
    cached_tokens: int = 0  # of the prompt, which it did not have to read
    first_token_seconds: float | None = None  # from when the host sent the request
    too_long: str = ""  # the server's words, if the chat does not fit its context


@dataclass(frozen=True)
class Choice:
    """How one model file would run on the host. Sizes are in bytes, at the chosen context."""

    name: str
    source: str
    bits: float  # for each weight
    weights: int
    cache: int
    compute: int
    companions: int
    prompt_cache: int  # what it would be bounded at
    cache_type: CacheType  # the best with which it fits, or the smallest that is tried
    fits: Fit
    longest_context: int
    speed: float | None  # of generation
    engines: tuple[str, ...]  # those that read its tensor types


@dataclass(frozen=True)
class Statement:
    text: str
    basis: Basis


@dataclass
class Advice:
    context: int = 0
    choices: list[Choice] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    model: str | None = None
    cache_type: CacheType | None = None
    runtime: str | None = None
    statements: list[Statement] = field(default_factory=list)
