"""Laps that can be compared: on the same requests, and in the same quiet spell."""

from dataclasses import dataclass, replace
from typing import Protocol

from ..errors import Inconclusive
from ..measure.work import Work
from ..store.records import Lap, Values
from .situation import Situation

ATTEMPTS = 3


@dataclass(frozen=True)
class Entry:
    """A lap to be run. The journal repeats no lap of the same label."""

    label: str
    values: Values
    work: Work
    block: list[int]  # of the work's requests; the first only warms the server up


class LapRunner(Protocol):
    """What the search needs of a machine. `laps.Laps` is the real one."""

    work: Work

    def situation(self, values: Values) -> Situation: ...

    def identity(self, values: Values) -> str: ...

    def is_users(self, key: str) -> bool: ...

    def obstacle(self, values: Values) -> str | None: ...

    def takes_a_turn(self, values: Values) -> bool: ...

    def downtime_left(self) -> float: ...

    def run(self, entry: Entry, rival: Lap | None = None) -> Lap: ...

    def divergence(self, reference: Values, other: Values) -> float: ...


class Track:
    def __init__(self, runner: LapRunner) -> None:
        self.runner = runner
        self.seconds = 0.0

    def lap(self, entry: Entry, rival: Lap | None = None) -> Lap:
        lap = self.runner.run(entry, rival)
        self.seconds += lap.seconds
        return lap

    def sound_lap(self, entry: Entry) -> Lap:
        """Run a lap that the search cannot do without, again if real traffic spoils it."""
        attempt = entry
        for _ in range(ATTEMPTS):
            lap = self.lap(attempt)
            if lap.fault:
                raise Inconclusive(f"A trial failed ({entry.label}): {lap.fault}")
            if lap.timings:
                return lap
            attempt = replace(attempt, label=f"{attempt.label}, again")
        cause = "Real traffic left no quiet time to measure in."
        raise Inconclusive(cause, "Tune when the server is not in use.")

    def challenge(self, reference: Entry, its_lap: Lap, challenger: Entry) -> tuple[Lap, Lap]:
        """Return a lap of each. The challenger's may be given up early, or have no timings."""
        lap = self.lap(challenger, its_lap)
        while lap.timings and lap.spell != its_lap.spell:
            if lap.spell > its_lap.spell:
                its_lap = self.sound_lap(_again_in(lap.spell, reference))
            else:
                lap = self.lap(_again_in(its_lap.spell, challenger), its_lap)
        return its_lap, lap

    def round(self, number: int, one: Entry, other: Entry) -> tuple[Lap, Lap]:
        """Return a whole lap of each. Who goes first alternates."""
        entries = [one, other]
        order = (1, 0) if number % 2 else (0, 1)
        laps = {side: self.sound_lap(entries[side]) for side in order}
        while laps[0].spell != laps[1].spell:
            earlier, later = sorted(laps, key=lambda side: laps[side].spell)
            laps[earlier] = self.sound_lap(_again_in(laps[later].spell, entries[earlier]))
        return laps[0], laps[1]


def _again_in(spell: int, entry: Entry) -> Entry:
    return replace(entry, label=f"{entry.label}, as in spell {spell + 1}")
