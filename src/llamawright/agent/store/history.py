"""One line for each run that tried to change what is serving, and for each alert."""

import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from ..measure.phases import Phase
from ..measure.ratios import Ratio
from ..spec.request import FORMAT
from . import codec
from .state import Generation, Verdict

READ_AT_ONCE = 256 << 10  # bytes
NO_ALERT = b'"alert": ""'  # inside a text, its quotes would be escaped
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
    return _runs_in(_newest_first(path), last)


def read_alerts(path: Path, among_the_last: int) -> list[Run]:
    """Decode no other run, since each has an outcome for every server."""
    lines = islice(_newest_first(path), among_the_last)
    runs = _runs_in((line for line in lines if NO_ALERT not in line), among_the_last)
    return [run for run in runs if run.alert]


def _runs_in(newest_first: Iterable[bytes], most: int) -> list[Run]:
    runs: list[object] = []
    for line in newest_first:
        if len(runs) == most:
            break
        with suppress(ValueError):  # torn by a power cut or a full disk
            runs.append(json.loads(line))
    return codec.decode(list[Run], runs[::-1])


def _newest_first(path: Path) -> Iterator[bytes]:
    """Yield its lines, reading no further back than is asked for."""
    if not path.exists():
        return
    with path.open("rb") as file:
        end = file.seek(0, os.SEEK_END)
        rest = b""
        while end:
            start = file.seek(max(0, end - READ_AT_ONCE))
            rest, *lines = (file.read(end - start) + rest).split(b"\n")
            yield from reversed(lines)
            end = start
        yield rest
