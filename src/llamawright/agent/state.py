"""What the host remembers.

It is one file, replaced whole, so that one rename switches binary, flags and model.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from . import codec
from .errors import Failure
from .hardware.software import Software
from .layout import Layout
from .measure.phases import Phase, SampleSize
from .spec import ROLES, EngineSpec, Role, Scope, ServerSpec, SupervisorName
from .system.files import read_text, replace_private_file
from .tuning_records import Journal, Tuning

FORMAT = 1
KEY_FLAG = "--api-key-file"
NO_GPU = {
    ("-ngl", "0"),
    ("--gpu-layers", "0"),
    ("--n-gpu-layers", "0"),
    ("-dev", "none"),
    ("--device", "none"),
}
RESERVE_BYTES = 1 << 20

Verdict = Literal["promoted", "rejected", "inconclusive", "failed", "rolled back", "unchanged"]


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

    @property
    def title(self) -> str:
        return f"{self.engine} {self.label}"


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
    tuning: Tuning | None = None  # its values are in `engine` and `settings` as well
    checks_passed: list[str] = field(default_factory=list)
    workload: SampleSize | None = None
    load_seconds: float = 0.0
    exam_seconds: float = 0.0
    gate_speeds: dict[Phase, float] = field(default_factory=dict)
    speeds: dict[Phase, float] = field(default_factory=dict)  # of the smoke benchmark

    @property
    def models_by_role(self) -> dict[Role, Model]:
        models = zip(ROLES, (self.model, self.draft, self.projector), strict=True)
        return {role: model for role, model in models if model}

    @property
    def models(self) -> list[Model]:
        return list(self.models_by_role.values())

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
        return f"generation {self.id} ({self.build.title})"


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


@dataclass
class Server:
    current: str | None = None
    previous: list[str] = field(default_factory=list)  # newest first
    switch: Switch | None = None
    paused: bool = False  # stopped by a job, and owed a start by it or by recovery
    start_failed: bool = False  # down, and reported so: the host's check owes it a start
    probation_until: float = 0.0
    refreshed_at: float = 0.0  # when upstream's newest commit was last considered
    declined: list[str] = field(default_factory=list)  # commits and engine settings rolled back
    records: dict[Phase, SpeedRecord] = field(default_factory=dict)
    search: Journal = field(default_factory=Journal)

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


@dataclass
class State:
    format: int = FORMAT
    name: str = ""
    scope: Scope | None = None
    supervisor: SupervisorName | None = None
    servers: dict[str, Server] = field(default_factory=dict)
    generations: dict[str, Generation] = field(default_factory=dict)
    generations_made: int = 0
    models: dict[str, Model] = field(default_factory=dict)  # by fingerprint of the sources
    commits: dict[str, str] = field(default_factory=dict)  # built and not yet served, by source
    rejected: dict[str, str] = field(default_factory=dict)  # candidate's key: cause
    unavailable_tools: list[str] = field(default_factory=list)
    open_run: OpenRun | None = None
    last_run: LastRun | None = None

    def incumbent(self, name: str) -> Generation | None:
        server = self.servers.get(name)
        return self.generations[server.current] if server and server.current else None

    def incumbents(self) -> dict[str, Generation]:
        return {
            name: self.generations[server.current]
            for name, server in self.servers.items()
            if server.current
        }

    def generation_to_run(self, name: str) -> Generation | None:
        """Return the incumbent or, during a switch, what is replacing it."""
        server = self.servers.get(name)
        number = server.generation_to_run if server else None
        return self.generations[number] if number else None


def boot_id() -> str:
    return read_text("/proc/sys/kernel/random/boot_id").strip()


def read_versioned(path: Path) -> Any:
    try:
        data = json.loads(path.read_bytes())
        version = int(data["format"])
    except (ValueError, KeyError, TypeError) as error:
        cause = f"{path} is damaged ({error}), and was left as it is."
        raise Failure(cause, "Restore it from a backup.") from None
    if version > FORMAT:
        cause = f"{path} has format {version}; this release knows {FORMAT}."
        raise Failure(cause, "Upgrade llamawright.")
    return data


def load_state(layout: Layout) -> State:
    if not layout.state.exists():
        return State()
    return codec.decode(State, read_versioned(layout.state))


def save_state(layout: Layout, state: State, reader: int | None) -> None:
    # The reserve is given up on a full disk, so that a switch can always be finished or undone.
    reserve = layout.private / "reserve"
    text = codec.dumps(state, indent=1)
    try:
        replace_private_file(layout.state, text, reader)
    except OSError:
        reserve.unlink(missing_ok=True)
        replace_private_file(layout.state, text, reader)
    if not reserve.exists() or reserve.stat().st_size < RESERVE_BYTES:
        with suppress(OSError):
            reserve.write_bytes(bytes(RESERVE_BYTES))


def mounts_of(*generations: Generation) -> dict[str, str]:
    """Return the user's files that these generations need, by their path in the sandbox."""
    mounts: dict[str, str] = {}
    for generation in generations:
        for model in generation.models:
            mounts |= model.mounts
    return mounts
