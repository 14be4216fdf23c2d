"""What tuning and the watch write down, for `status`, `doctor` and their own next start."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from ..errors import MAKE_SPACE, MAKE_WRITABLE
from ..measure.ratios import Ratio
from ..measure.work import Timing
from ..spec import ModelSource
from ..system import locks
from ..system.files import (
    ROOM_TO_LEAVE,
    is_nearly_full,
    is_read_only,
    read_text,
    replace_file,
    size_text,
)
from . import codec
from .codec import stored_as
from .layout import Layout
from .stored import MISSHAPEN

Values = dict[str, Any]  # by a server's setting, or by `engine.` and one of the engine's
Finding = Literal["kept", "suggested", "no gain", "failed", "not tried"]
Fault = Literal["down", "crashed", "hung", "errors"]
AlertId = Literal[
    "down",
    "crashed",
    "hung",
    "errors",
    "fragile",
    "state",
    "disk-full",
    "read-only",
    "door",
    "late",
    "thrashing",
]


@dataclass(frozen=True)
class Tuning:
    """Values for what the host file leaves unset. A rollback undoes it, with its generation."""

    values: Values
    facts: dict[str, str]
    work: str
    at: float


@dataclass(frozen=True)
class TrialRun:
    """One start of a server, and the requests that it then answered, by their index."""

    timings: dict[str, Timing]
    seconds: float
    fault: str = ""
    was_refused: bool = False  # the fault is that the build has no such flag


@dataclass
class Journal:
    """The search is a function of its trial runs, so replaying them resumes it."""

    key: str = ""
    began: float = 0.0
    trial_runs: dict[str, TrialRun] = field(default_factory=dict, metadata=stored_as("laps"))
    commits: dict[str, str] = field(default_factory=dict)  # by source
    builds: list[str] = field(default_factory=list)  # kept for the next search
    drafters: tuple[ModelSource, ...] | None = None  # that it found, once it has looked
    resumed: int = field(default=0, metadata=stored_as("spell"))  # how often


@dataclass
class Backoff:
    """Until when the host's own tuning of a server waits, and why."""

    until: float = 0.0
    reason: str = ""
    setbacks: int = 0  # searches in a row that something passing has spoilt
    downtime: float = 0.0  # that its trials have cost in the half day from `downtime_since`
    downtime_since: float = 0.0


@dataclass
class Row:
    """What one change gave, on top of those kept before it."""

    lever: str
    change: Values
    finding: Finding
    speedup: float | None = None
    divergence: float | None = None  # KL, in nats, for a change that can alter answers
    note: str = ""


@dataclass
class Report:
    server: str
    work: str
    rows: list[Row] = field(default_factory=list)
    adopted: bool = False
    conclusion: str = ""
    speedup: Ratio | None = None  # of the winner over the incumbent, on fresh requests
    values: Values = field(default_factory=dict)  # all that tuning sets, once the run has ended
    seconds: float = 0.0
    build_seconds: float = 0.0
    failure: dict[str, str] | None = None  # carried here, so that the rows are shown all the same
    # The winner's speed on the other built-in workloads. None where its context is too short.
    profiles: dict[str, float | None] = field(default_factory=dict)

    def follow(self, earlier: "Report") -> None:
        """Take in the report of the same search's first part, whose winner met the gate."""
        self.rows = earlier.rows + self.rows
        self.seconds += earlier.seconds
        self.build_seconds += earlier.build_seconds
        if self.adopted and earlier.adopted and self.speedup and earlier.speedup:
            self.speedup *= earlier.speedup
            self.profiles = {
                name: speedup and speedup * (earlier.profiles.get(name) or 1)
                for name, speedup in self.profiles.items()
            }
        if self.adopted or not earlier.adopted:
            self.conclusion = f"{earlier.conclusion} The search went on. {self.conclusion}"
        else:
            self.adopted, self.conclusion = True, earlier.conclusion
            self.speedup, self.profiles = earlier.speedup, earlier.profiles

    @property
    def effects(self) -> str:
        """Say what the winner does to the other built-in workloads."""
        effects = [
            f"`{name}` {speedup:.2f} times as fast" if speedup else f"`{name}` is too long for it"
            for name, speedup in self.profiles.items()
        ]
        return f"On other work: {', '.join(effects)}." if effects else ""


@dataclass(frozen=True)
class Searched:
    """The last search that came to an end."""

    occasion: str  # a fingerprint of all that would call for another
    at: float
    report: Report
    goes_on: bool = False  # a first gain has been through the gate, and levers are left to try
    ruled_out: tuple[str, ...] = ()  # the levers of one that it rejected


@dataclass
class Quantisation:
    """One file of the served model, measured on the owner's work."""

    name: str
    values: Values  # that would choose it; none for the file that is served
    size: int = 0
    speedup: Ratio | None = None  # over the served file, for answers of the same length
    answer_tokens: float = 0.0
    asked: int = 0
    checked: int = 0  # requests with an `expect`
    right: int = 0
    same: int = 0  # answers that are the served file's, word for word
    divergence: float | None = None  # from the served file, in nats
    note: str = ""


@dataclass
class Quantisations:
    server: str
    work: str
    files: list[Quantisation] = field(default_factory=list)
    recommended: str | None = None


def applied(values: Values, change: Values) -> Values:
    """Lay a change over tuned values. In a change, None takes a value away."""
    return {key: value for key, value in (values | change).items() if value is not None}


def describe(values: Values) -> str:
    return ", ".join(f"{key} {_spelt(value)}" for key, value in values.items())


def _spelt(value: object) -> str:
    if value is None:
        return "unset"
    return str(value).lower() if isinstance(value, bool) else str(value)


@dataclass(frozen=True)
class Alert:
    """Something that is wrong."""

    id: AlertId
    server: str | None  # None for the host itself
    headline: str
    cause: str
    fix: str
    since: float = 0.0


@dataclass(frozen=True)
class Observation:
    """A server at the last look."""

    pid: int | None = None
    up: bool = False
    fault: Fault | None = field(default=None, metadata=stored_as("ailment"))
    restarts: int = 0  # after a crash, a hang or errors


@dataclass
class WatchRecord:
    at: float = 0.0
    servers: dict[str, Observation] = field(default_factory=dict)
    alerts: dict[str, Alert] = field(default_factory=dict)  # those told and not yet over, by topic
    boot: str = ""  # in which it was written


def load_record(layout: Layout) -> WatchRecord:
    try:
        return codec.decode(WatchRecord, json.loads(read_text(layout.watch_record)))
    except MISSHAPEN:
        return WatchRecord()


def save_record(layout: Layout, record: WatchRecord) -> None:
    text = codec.dumps(record)
    try:
        replace_file(layout.watch_record, text, 0o600)
    except OSError:
        with layout.watch_record.open("r+") as file:  # a full disk still has the file's own block
            file.write(text)
            file.truncate()


def alerts_of_the_disk(layout: Layout) -> Iterator[Alert]:
    root = layout.root
    if is_read_only(root):
        cause = f"{root} cannot be written, so nothing is rebuilt or rolled back."
        yield Alert("read-only", None, "its disk is read-only", cause, MAKE_WRITABLE, time.time())
    if is_nearly_full(root):
        cause = f"{root} has under {size_text(ROOM_TO_LEAVE)} free, so nothing is rebuilt."
        yield Alert("disk-full", None, "its disk is full", cause, MAKE_SPACE, time.time())


def open_alerts(layout: Layout) -> list[Alert]:
    """List the watch's alerts, with those of the disk that it may have been unable to write."""
    if not is_watched(layout):
        return []
    alerts = load_record(layout).alerts
    for alert in alerts_of_the_disk(layout):
        alerts.setdefault(alert.id, alert)
    return list(alerts.values())


def is_watched(layout: Layout) -> bool:
    return locks.is_held(layout.watch_lock)


def has_a_fault(layout: Layout, name: str) -> bool:
    """Whether the watch has found the server at fault, and has not seen it well since."""
    observation = load_record(layout).servers.get(name)
    return observation is not None and observation.fault is not None and is_watched(layout)
