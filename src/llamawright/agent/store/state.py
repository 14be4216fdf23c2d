"""What the host remembers.

It is one file, replaced whole, so that one rename switches binary, flags and model.
"""

import os
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from ..errors import Failure
from ..hardware.software import Software
from ..measure.phases import Phase, SampleSize
from ..spec import ROLES, EngineSpec, Role, Scope, ServerSpec, SupervisorName
from ..spec.request import FORMAT
from ..spec.traits import Traits
from ..system.files import read_text
from . import codec, stored
from .layout import Layout
from .records import Backoff, Journal, Searched, Tuning

KEY_FLAG = "--api-key-file"
NO_GPU = {
    ("-ngl", "0"),
    ("--gpu-layers", "0"),
    ("--n-gpu-layers", "0"),
    ("-dev", "none"),
    ("--device", "none"),
}

Verdict = Literal["promoted", "rejected", "inconclusive", "failed", "rolled back", "unchanged"]


class StateLost(Failure):
    """Neither the state nor its copy can be read."""


@dataclass(frozen=True)
class Build:
    """A build folder's manifest."""

    id: str
    engine: str
    commit: str
    label: str  # a tag, or the short commit
    recipe: str  # fingerprint of the source and the options asked for
    cmake: dict[str, str]
    cpu_features: tuple[str, ...]  # what the CPU had
    features: tuple[str, ...]  # what the binaries use
    software: Software
    built_at: float
    compile_seconds: float
    archive: str | None = None  # upstream's file, if it was not compiled here

    @property
    def title(self) -> str:
        return f"{self.engine} {self.label}{', prebuilt' if self.archive else ''}"


@dataclass(frozen=True)
class Model:
    path: str  # as the server is given it: the first part
    origin: str  # the source that served
    size: int
    identity: str  # changes when the content does
    acquired_at: float
    sha256: tuple[str, ...] = ()
    mounts: dict[str, str] = field(default_factory=dict)  # path in the sandbox: the user's file

    @property
    def name(self) -> str:
        return Path(self.path).name


@dataclass
class Generation:
    id: str
    key: str  # fingerprint of all that decides how the server runs
    build: Build
    engine: EngineSpec
    settings: ServerSpec
    model: Model
    draft: Model | None
    arguments: tuple[str, ...]  # all but the address
    environment: dict[str, str] = field(default_factory=dict)  # ours, beside the settings' own
    projector: Model | None = None
    adapter: Model | None = None
    repacked: Model | None = None  # a copy of `model`, which it loads instead
    tuning: Tuning | None = None  # its values are in `engine` and `settings` as well
    checks_passed: list[str] = field(default_factory=list)
    checks_answered: list[str] = field(default_factory=list)  # rightly or not, with no error
    workload: SampleSize | None = None
    context: int | None = None  # that one request may fill, as the server said
    traits: Traits | None = None  # ask `models.traits.traits_of`
    load_seconds: float = 0.0
    exam_seconds: float = 0.0
    gate_speeds: dict[Phase, float] = field(default_factory=dict)
    speeds: dict[Phase, float] = field(default_factory=dict)  # of the smoke benchmark
    # Whether other work was using the machine while each of those was measured.
    gate_speeds_busy: bool = False
    speeds_busy: bool = False
    left_on_probation: bool = False  # another replaced it before that was over

    @property
    def best_known_speeds(self) -> dict[Phase, float]:
        return self.speeds or self.gate_speeds

    @property
    def was_measured_busy(self) -> bool:
        return self.speeds_busy if self.speeds else self.gate_speeds_busy

    @property
    def models_by_role(self) -> dict[Role, Model]:
        models = zip(ROLES, (self.model, self.draft, self.projector, self.adapter), strict=True)
        return {role: model for role, model in models if model}

    @property
    def models(self) -> list[Model]:
        return list(self.models_by_role.values())

    @property
    def files(self) -> list[Model]:
        """Its models, and what was made from them for it."""
        return [*self.models, self.repacked] if self.repacked else self.models

    @property
    def on_gpu(self) -> bool:
        turned_off = any(pair in NO_GPU for pair in pairwise(self.arguments))
        return self.engine.backend != "cpu" and not turned_off

    @property
    def key_file(self) -> Path | None:
        if KEY_FLAG not in self.arguments:
            return None
        return Path(self.arguments[self.arguments.index(KEY_FLAG) + 1])

    @property
    def title(self) -> str:
        return f"version {self.id} ({self.build.title})"


@dataclass(frozen=True)
class SpeedRecord:
    """The fastest generation so far in one phase, and the incumbent's speed as a share of it."""

    generation: str
    standing: float = 1.0


@dataclass(frozen=True)
class Switch:
    """A switch that is not yet proved. It lapses with the boot in which it began."""

    generation: str
    boot: str


@dataclass(frozen=True)
class Uptime:
    """A moment in one boot, which setting the clock does not move."""

    boot: str
    seconds: float


@dataclass
class Server:
    current: str | None = None
    previous: list[str] = field(default_factory=list)  # newest first
    switch: Switch | None = None
    paused: bool = False  # stopped by a job, and owed a start by it or by recovery
    stopped: bool = False  # by its owner, until they start it
    probation_until: float = 0.0
    probation_until_uptime: Uptime | None = None  # the same moment
    refreshed_at: float = 0.0  # when upstream's newest commit was last considered
    declined: list[str] = field(default_factory=list)  # commits and engine settings rolled back
    records: dict[Phase, SpeedRecord] = field(default_factory=dict)
    search: Journal = field(default_factory=Journal)
    searched: Searched | None = None
    backoff: Backoff = field(default_factory=Backoff, metadata=codec.stored_as("rest"))
    # The keys of models that were measured for the owner, by the model that they would replace.
    offers: dict[str, list[str]] = field(default_factory=dict)

    @property
    def generation_to_run(self) -> str | None:
        if self.switch and self.switch.boot == boot_id():
            return self.switch.generation
        return self.current


@dataclass(frozen=True)
class LastRun:
    at: float
    verdict: Verdict
    cause: str
    setbacks: int = 0  # runs in a row that reached no verdict
    undecided: tuple[str, ...] = ()  # commits whose builds are kept for another try


@dataclass(frozen=True)
class OpenRun:
    action: str
    reasons: tuple[str, ...]
    server: str
    unattended: bool = False


@dataclass
class State:
    format: int = FORMAT
    release: str = "0.1.0"  # of the installed agent
    name: str = ""
    scope: Scope | None = None
    supervisor: SupervisorName | None = None
    servers: dict[str, Server] = field(default_factory=dict)
    generations: dict[str, Generation] = field(default_factory=dict)
    generations_made: int = 0
    removed: dict[str, str] = field(default_factory=dict)  # each such server's last generation
    # The keys of each server's models, while the host file that asks for them is not in force.
    asked: dict[str, list[str]] = field(default_factory=dict)
    models: dict[str, Model] = field(default_factory=dict)  # by fingerprint of the sources
    commits: dict[str, str] = field(default_factory=dict)  # built and not yet served, by source
    rejected: dict[str, str] = field(default_factory=dict)  # candidate's key: cause
    not_repacked: list[str] = field(default_factory=list)  # copies that could not be made
    unavailable_tools: list[str] = field(default_factory=list)
    open_run: OpenRun | None = None
    last_run: LastRun | None = None
    stalled: bool = False  # the owner has been told that unattended rebuilds reach no verdict

    def incumbent(self, name: str) -> Generation | None:
        server = self.servers.get(name)
        return self.generations[server.current] if server and server.current else None

    def last_served(self, name: str) -> Generation | None:
        """Return the incumbent or, for a server that was removed, its last."""
        return self.incumbent(name) or self.generations.get(self.removed.get(name, ""))

    def incumbents(self) -> dict[str, Generation]:
        return {
            name: self.generations[server.current]
            for name, server in self.servers.items()
            if server.current
        }

    def behind_idle_proxies(self) -> list[str]:
        """List the servers of format 1 that unload when idle, and have no door."""
        if self.format > 1:
            return []
        settings = {name: each.settings for name, each in self.incumbents().items()}
        return [
            name for name, each in settings.items() if each.idle_unload and not each.behind_door
        ]

    def generation_to_run(self, name: str) -> Generation | None:
        """Return the incumbent or, during a switch, what is replacing it."""
        server = self.servers.get(name)
        number = server.generation_to_run if server else None
        return self.generations[number] if number else None


def boot_id() -> str:
    if digits := os.environ.get("LLAMAWRIGHT_BOOT_ID"):  # from a server's unit, with no dashes
        return "-".join(digits[start:end] for start, end in pairwise((0, 8, 12, 16, 20, 32)))
    return read_text("/proc/sys/kernel/random/boot_id").strip()


def is_set_up(layout: Layout) -> bool:
    """Whether the root has been claimed, even if its state has been lost since."""
    return stored.exists(layout.state) or stored.exists(layout.setup)


def load_state(layout: Layout) -> State:
    if not is_set_up(layout):
        return State()
    try:
        return stored.load(layout.state, parse_state)
    except stored.Damaged as damage:
        raise StateLost(
            f"{damage.cause} Its copy cannot be read either.",
            "Run `llamawright recover`, which starts afresh from the builds, models and keys.",
        ) from None


def parse_state(data: Any) -> State:
    """Decode a state, and raise if it names what it does not hold."""
    state = codec.decode(State, data)
    if "servers" not in data:
        raise ValueError("it has no servers")
    for server in state.servers.values():
        named = [server.current, server.generation_to_run, *server.previous]
        if unknown := [each for each in named if each and each not in state.generations]:
            raise ValueError(f"it lacks version {min(unknown)}")
    return state


def save_state(layout: Layout, state: State, reader: int | None) -> None:
    stored.save(layout, layout.state, codec.dumps(state, indent=1), reader)


def mounts_of(*generations: Generation) -> dict[str, str]:
    """Return the user's files that these generations need, by their path in the sandbox."""
    mounts: dict[str, str] = {}
    for generation in generations:
        for model in generation.models:
            mounts |= model.mounts
    return mounts
