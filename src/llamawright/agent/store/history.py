"""One line for each run that tried to change what is serving, and for each alert."""

import json
import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..measure.phases import Phase
from ..measure.ratios import Ratio
from ..spec.request import FORMAT
from . import codec
from .state import Generation, Verdict

WORST_FIRST: tuple[Verdict, ...] = (
    "failed",
    "rejected",
    "inconclusive",
    "rolled back",
    "promoted",
    "unchanged",
)


@dataclass
class Outcome:
    """What became of one attempt on one server."""

    server: str
    verdict: Verdict = "unchanged"
    cause: str = ""
    fix: str = ""
    commit: str | None = None
    generation: str | None = None  # serving when the run ended
    build: str = ""  # its engine and tag, and its model's file
    model: str = ""
    speeds: dict[Phase, float] = field(default_factory=dict)
    ratios: dict[Phase, Ratio] = field(default_factory=dict)
    discarded: int = 0
    compile_seconds: float = 0.0
    gate_seconds: float = 0.0
    downtime: float = 0.0
    warnings: list[str] = field(default_factory=list)
    unbound: list[str] = field(default_factory=list)  # the checks that held the build to nothing
    divergence: float | None = None  # from the incumbent, on fixed text
    busy: bool = False  # its speeds were measured while other processes used the CPU
    reasons: list[str] = field(default_factory=list)  # of the run's, those about this server alone

    @property
    def note_on_unbound(self) -> str:
        checks = "; ".join(self.unbound)
        return checks and f"checks that are not counted, since no build has passed them: {checks}"

    def describe(self, serving: Generation) -> None:
        self.generation = serving.id
        self.build = serving.build.title
        self.model = serving.model.name


@dataclass
class Run:
    action: str
    reasons: list[str]
    at: float = field(default_factory=time.time)
    outcomes: list[Outcome] = field(default_factory=list)
    format: int = FORMAT
    alert: str = ""  # the id of the alert that it opens or ends
    headline: str = ""  # its message's title, in place of the action and the verdict

    @property
    def opens_an_alert(self) -> bool:
        return bool(self.alert) and any(outcome.verdict == "failed" for outcome in self.outcomes)

    @property
    def final_outcomes(self) -> list[Outcome]:
        """Each server's last attempt, which is the one that decides how the run went."""
        return list({outcome.server: outcome for outcome in self.outcomes}.values())

    @property
    def worst(self) -> Outcome:
        return min(self.final_outcomes, key=lambda outcome: WORST_FIRST.index(outcome.verdict))


def append(path: Path, run: Run) -> None:
    line = codec.dumps(run).encode() + b"\n"
    with path.open("a+b") as file:
        os.fchmod(file.fileno(), 0o600)
        size = file.tell()
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
            line = b"\n" + line  # the last one was torn
        file.write(line)
        file.flush()
        os.fsync(file.fileno())


def read(path: Path, last: int = sys.maxsize) -> list[Run]:
    if not path.exists():
        return []
    runs: list[object] = []
    for line in reversed(path.read_bytes().splitlines()):
        if len(runs) == last:
            break
        with suppress(ValueError):  # torn by a power cut or a full disk
            runs.append(json.loads(line))
    return codec.decode(list[Run], runs[::-1])
