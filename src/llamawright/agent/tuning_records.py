"""What the host remembers of tuning, and what it reports."""

from dataclasses import dataclass, field
from typing import Any, Literal

from .measure.ratios import Ratio
from .measure.work import Timing

Values = dict[str, Any]  # by a server's setting, or by `engine.` and one of the engine's
Finding = Literal["kept", "suggested", "no gain", "failed", "not tried"]


@dataclass(frozen=True)
class Tuning:
    """Values for what the host file leaves unset. A rollback undoes it, with its generation."""

    values: Values
    facts: dict[str, str]
    work: str
    at: float


@dataclass(frozen=True)
class Lap:
    """One start of a server, and the requests that it then answered, by their index."""

    timings: dict[str, Timing]
    seconds: float
    fault: str = ""
    spell: int = 0  # laps are compared only within one, since machines drift
    was_refused: bool = False  # the fault is that the build has no such flag


@dataclass
class Journal:
    """The search is a function of its laps, so replaying them resumes it."""

    key: str = ""
    began: float = 0.0
    laps: dict[str, Lap] = field(default_factory=dict)
    commits: dict[str, str] = field(default_factory=dict)  # by source
    builds: list[str] = field(default_factory=list)  # kept for the next search
    spell: int = 0  # how often it has been resumed


@dataclass
class Rest:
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
