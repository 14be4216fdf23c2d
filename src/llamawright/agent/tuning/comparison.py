"""Trial runs that can be compared: on the same requests, and in the same idle period."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Protocol

from ..errors import Inconclusive
from ..measure.work import Work
from ..store.records import TrialRun, Values
from .situation import Situation

ATTEMPTS = 3


@dataclass(frozen=True)
class Entry:
    """A trial run to be run. The journal repeats no trial run of the same label."""

    label: str
    values: Values
    work: Work
    block: list[int]  # of the work's requests; the first only warms the server up


class TrialRunner(Protocol):
    """What the search needs of a machine. `trial_runs.TrialRuns` is the real one."""

    work: Work

    def situation(self, values: Values) -> Situation: ...

    def identity(self, values: Values) -> str: ...

    def is_users(self, key: str) -> bool: ...

    def obstacle(self, values: Values) -> str | None: ...

    def takes_a_turn(self, values: Values) -> bool: ...

    def downtime_left(self) -> float: ...

    def run(self, entry: Entry, rival: TrialRun | None = None) -> TrialRun: ...

    def divergence(self, reference: Values, other: Values) -> float: ...


class Comparison:
    def __init__(self, runner: TrialRunner) -> None:
        self.runner = runner
        self.seconds = 0.0
        # Whether each answer was right, by the set-up and then by the request.
        self._marks: dict[str, dict[str, set[bool | None]]] = defaultdict(lambda: defaultdict(set))

    def trial_run(self, entry: Entry, rival: TrialRun | None = None) -> TrialRun:
        trial_run = self.runner.run(entry, rival)
        self.seconds += trial_run.seconds
        if entry.work is self.runner.work:
            marks = self._marks[self.runner.identity(entry.values)]
            for index, timing in trial_run.timings.items():
                marks[index].add(timing.right)
        return trial_run

    def newly_wrong(self, one: Values, other: Values) -> int:
        """Count the requests that `one` has always got right, and `other` has not."""
        before, after = (self._marks[self.runner.identity(values)] for values in (one, other))
        return sum(marks == {True} and False in after[index] for index, marks in before.items())

    def sound_trial_run(self, entry: Entry) -> TrialRun:
        """Run a trial run that the search cannot do without, again if real traffic spoils it."""
        attempt = entry
        for _ in range(ATTEMPTS):
            trial_run = self.trial_run(attempt)
            if trial_run.fault:
                raise Inconclusive(f"A trial failed ({entry.label}): {trial_run.fault}")
            if trial_run.timings:
                return trial_run
            attempt = replace(attempt, label=f"{attempt.label}, again")
        cause = "Real traffic left no quiet time to measure in."
        raise Inconclusive(cause, "Tune when the server is not in use.")

    def challenge(
        self, reference: Entry, its_trial_run: TrialRun, challenger: Entry
    ) -> tuple[TrialRun, TrialRun]:
        """Return a trial run of each. The challenger's may end early, or have no timings."""
        trial_run = self.trial_run(challenger, its_trial_run)
        while trial_run.timings and trial_run.idle_period != its_trial_run.idle_period:
            if trial_run.idle_period > its_trial_run.idle_period:
                its_trial_run = self.sound_trial_run(_again_in(trial_run.idle_period, reference))
            else:
                trial_run = self.trial_run(
                    _again_in(its_trial_run.idle_period, challenger), its_trial_run
                )
        return its_trial_run, trial_run

    def round(self, number: int, one: Entry, other: Entry) -> tuple[TrialRun, TrialRun]:
        """Return a whole trial run of each. Who goes first alternates."""
        entries = [one, other]
        order = (1, 0) if number % 2 else (0, 1)
        trial_runs = {side: self.sound_trial_run(entries[side]) for side in order}
        while trial_runs[0].idle_period != trial_runs[1].idle_period:
            earlier, later = sorted(trial_runs, key=lambda side: trial_runs[side].idle_period)
            trial_runs[earlier] = self.sound_trial_run(
                _again_in(trial_runs[later].idle_period, entries[earlier])
            )
        return trial_runs[0], trial_runs[1]


def _again_in(idle_period: int, entry: Entry) -> Entry:
    return replace(entry, label=f"{entry.label}, as in idle period {idle_period + 1}")
