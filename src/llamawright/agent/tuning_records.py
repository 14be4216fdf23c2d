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


@dataclass
class Journal:
    """The search is a function of its laps, so replaying them resumes it."""

    key: str = ""
    began: float = 0.0
    laps: dict[str, Lap] = field(default_factory=dict)
    commits: dict[str, str] = field(default_factory=dict)  # by source
    builds: list[str] = field(default_factory=list)  # kept for the next search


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


def describe(values: Values) -> str:
    return ", ".join(f"{key} {_spelt(value)}" for key, value in values.items())


def _spelt(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
