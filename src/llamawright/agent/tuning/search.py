"""The search: one lever at a time, the largest expected gain first, and then proof on fresh requests."""

import statistics
from collections.abc import Collection
from itertools import count
from typing import Protocol

from ..errors import Failure, Inconclusive
from ..measure import ratios
from ..measure.work import Work
from ..progress import Reporter
from ..tuning_records import Lap, Report, Row, Values, describe
from . import comparing
from .levers import LEVERS, Lever, Situation

WORTH_KEEPING = 1.04
BEYOND_DOUBT = 1.25
WORTH_A_RESTART = 1.05
LAPS_IN_A_BUDGET = 60
FEWEST_REQUESTS, MOST_REQUESTS = 3, 8  # in a lap
PROVING_ROUNDS = 3
REFERENCE_LASTS = 4  # laps, after which the machine may have drifted
ATTEMPTS = 3


class LapRunner(Protocol):
    work: Work

    def situation(self, values: Values) -> Situation: ...

    def identity(self, values: Values) -> str: ...

    def is_users(self, key: str) -> bool: ...

    def downtime_left(self) -> float: ...

    def run(self, label: str, values: Values, indexes: list[int], rival: Lap | None = None) -> Lap: ...

    def divergence(self, reference: Values, other: Values) -> float: ...


class Search:
    _reference: Lap  # the latest lap of the best so far

    def __init__(self, runner: LapRunner, start: Values, budget: float, report: Report, reporter: Reporter) -> None:
        self.runner = runner
        self.start = self.best = start
        self.budget = budget
        self.report = report
        self.reporter = reporter
        indexes = range(len(runner.work.questions))
        self._searched, self._fresh = indexes[: len(indexes) // 2], indexes[len(indexes) // 2 :]
        self._blocks = count()
        self._tried = {runner.identity(start)}
        self._size = 1
        self._measure_best()  # only to learn how many requests a lap can afford
        each = statistics.mean(timing.total for timing in self._reference.timings.values())
        self._size = min(max(int(budget / LAPS_IN_A_BUDGET / each), FEWEST_REQUESTS), MOST_REQUESTS)
        self._start_lap = self._best_lap = self._reference.seconds + (self._size - 1) * each
        self._reference_age = REFERENCE_LASTS

    def explore(self, skipping: Collection[str]) -> None:
        if limit := self._lacking():
            minutes = (self.report.seconds + (2 * PROVING_ROUNDS + 12) * self._start_lap) / 60
            raise Inconclusive(
                f"One trial takes about {self._start_lap:.0f} s here, so {limit} leaves no room for a search.",
                f"Raise it to {minutes + 1:.0f}m or more.",
            )
        share = comparing.prompt_share(self.runner.work, self._reference.timings)
        levers = [lever for lever in LEVERS if {lever.name, *lever.involves}.isdisjoint(skipping)]
        for lever in sorted(levers, key=lambda each: -each.expected_gain(share)):
            self._pull(lever)
        # The engine that lost may make more of what has been found since.
        for lever in (lever for lever in levers if lever.name == "engine" and not self._lacking()):
            self._pull(lever)

    def prove(self) -> bool:
        """Whether the winner beats the incumbent on requests that the search never saw."""
        if self.runner.identity(self.best) == self.runner.identity(self.start):
            self.report.conclusion = "No real difference: nothing that is free to change beat the server as it is."
            return False
        gains: list[float] = []
        lost_round = None
        lost: dict[str, int] = {}  # by request, since a short workload's come round again
        for number in range(PROVING_ROUNDS):
            block = self._block(self._fresh, number)
            sides = [("incumbent", self.start), ("winner", self.best)][:: -1 if number % 2 else 1]
            laps = {side: self._sound_lap(f"proof {number + 1}: the {side}", values, block) for side, values in sides}
            before, after = laps["incumbent"].timings, laps["winner"].timings
            pairs = comparing.paired_seconds(self.runner.work, before, after)
            if not pairs:
                raise Inconclusive("Real traffic left no quiet time to prove the winner in.")
            gains += [old / new for old, new in pairs]
            lost |= {
                index: bool(before[index].right) - bool(after[index].right) for index in before.keys() & after.keys()
            }
            if sum(old - new for old, new in pairs) <= 0:
                lost_round = number + 1
                break
        gain = self.report.speedup = ratios.estimate(gains)
        if lost_round:
            self.report.conclusion = f"No real difference: on fresh requests the best find lost round {lost_round}."
        elif gain.low <= 1 or gain.value < WORTH_A_RESTART:
            self.report.conclusion = f"No real difference: on fresh requests the best find was {gain} times as fast."
        elif (wrong := sum(lost.values())) > max(1, len(lost) // 8):  # other rounding can tip one answer
            self.report.conclusion = f"The winner was faster, but got {wrong} more of {len(lost)} answers wrong."
        else:
            self.report.conclusion = f"On fresh requests the winner was {gain} times as fast."
            return True
        return False

    def _pull(self, lever: Lever) -> None:
        while change := self._next_change(lever):
            row, args = Row(lever.name, change, "not tried"), self.runner.situation(self.best).settings.args
            if flags := [flag for flag in lever.flags.split() if flag in args]:
                row.note = f"`args` has {flags[0]}"
            elif limit := self._lacking():
                row.note = f"{limit} ran out"
            else:
                self._try(lever, row)
            self._add(row)

    def _next_change(self, lever: Lever) -> Values | None:
        now = self.runner.situation(self.best)
        for change in lever.changes(now):
            try:
                identity, fault = self.runner.identity(self.best | change), ""
            except Failure as failure:  # such as an engine that this CPU cannot run
                identity, fault = describe(change), failure.cause
            if identity not in self._tried:
                self._tried.add(identity)
                if not fault:
                    return change
                self._add(Row(lever.name, change, "not tried", note=fault))
        return None

    def _try(self, lever: Lever, row: Row) -> None:
        challenger = self.best | row.change
        if self._reference_age >= REFERENCE_LASTS:
            self._measure_best()
        lap = self._challenge(challenger, row)
        # One lap can be lucky, so a modest gain must show again, on other requests and against a new reference.
        if row.speedup and WORTH_KEEPING <= row.speedup < BEYOND_DOUBT:
            self._measure_best()
            lap = self._challenge(challenger, row)
        if not row.speedup:
            row.finding, row.note = "failed", lap.fault or "real traffic overlapped every request"
            return
        if lever.lossy:
            self._add_cost(row, challenger)
        if row.speedup < WORTH_KEEPING:
            row.finding = "no gain"
        elif lever.lossy or any(map(self.runner.is_users, row.change)):
            row.finding = "suggested"
        else:
            row.finding = "kept"
            self.best, self._reference, self._best_lap, self._reference_age = challenger, lap, lap.seconds, 0

    def _challenge(self, challenger: Values, row: Row) -> Lap:
        lap = self._lap(describe(row.change), challenger, self._reference_block, self._reference)
        row.speedup = comparing.speedup(self.runner.work, self._reference.timings, lap.timings)
        self._reference_age += 1
        return lap

    def _add_cost(self, row: Row, challenger: Values) -> None:
        try:
            row.divergence = self.runner.divergence(self.best, challenger)
        except Failure as failure:
            row.note = f"its cost in quality is unknown: {failure.cause}"

    def _measure_best(self) -> None:
        number = next(self._blocks)
        self._reference_block, self._reference_age = self._block(self._searched, number), 0
        self._reference = self._sound_lap(f"the best so far, lap {number + 1}", self.best, self._reference_block)

    def _block(self, indexes: range, number: int) -> list[int]:
        """Neighbours in the file, so that they share what they would share in service."""
        size = min(self._size + 1, len(indexes))
        return [indexes[(number * max(1, size - 1) + offset) % len(indexes)] for offset in range(size)]

    def _sound_lap(self, label: str, values: Values, block: list[int]) -> Lap:
        for attempt in range(ATTEMPTS):
            lap = self._lap(label + ", again" * attempt, values, block)
            if lap.fault:
                raise Inconclusive(f"A trial failed ({label}): {lap.fault}")
            if lap.timings:
                return lap
        raise Inconclusive("Real traffic left no quiet time to measure in.", "Tune when the server is not in use.")

    def _lap(self, label: str, values: Values, block: list[int], rival: Lap | None = None) -> Lap:
        lap = self.runner.run(label, values, block, rival)
        self.report.seconds += lap.seconds
        return lap

    def _lacking(self) -> str | None:
        """What is too short for one more change, and then the proof and the gate."""
        proof, gate = PROVING_ROUNDS * (self._start_lap + self._best_lap), 3 * self._start_lap
        needed = 2 * self._best_lap + proof + gate
        if needed > self.runner.downtime_left():
            return "`gate.max_downtime`"
        return "--budget" if self.report.seconds + needed > self.budget else None

    def _add(self, row: Row) -> None:
        self.report.rows.append(row)
        if row.finding != "not tried":
            result = f"{row.speedup:.2f} times as fast" if row.speedup else row.note.partition("\n")[0]
            self.reporter.note(f"{describe(row.change)}: {row.finding}, {result}")
