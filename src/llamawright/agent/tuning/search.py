"""The search: one lever at a time, the largest expected gain first, and then the proof."""

import statistics
from collections.abc import Collection
from itertools import count, cycle, islice
from typing import Protocol

from ..engines import conflicts
from ..errors import Failure, Inconclusive
from ..measure.work import Work
from ..progress import Reporter
from ..tuning_records import Lap, Report, Row, Values, describe
from . import comparing, proof
from .levers import LEVERS, Lever, Situation

WORTH_KEEPING = 1.04
BEYOND_DOUBT = 1.25
LAPS_IN_A_BUDGET = 60
FEWEST_REQUESTS = 3  # in a lap
MOST_REQUESTS = 8
REFERENCE_LASTS = 4  # laps, after which the machine may have drifted
ATTEMPTS = 3
LAPS_FOR_THE_GATE = 3  # it takes about as long
LAPS_FOR_A_SHORT_SEARCH = 12


class LapRunner(Protocol):
    """What the search needs of a machine. `laps.Laps` is the real one."""

    work: Work

    def situation(self, values: Values) -> Situation: ...

    def identity(self, values: Values) -> str: ...

    def is_users(self, key: str) -> bool: ...

    def downtime_left(self) -> float: ...

    def run(
        self, label: str, values: Values, indexes: list[int], rival: Lap | None = None
    ) -> Lap: ...

    def divergence(self, reference: Values, other: Values) -> float: ...


class Search:
    _reference: Lap  # the latest lap of the best so far
    _reference_block: list[int]  # the requests in it
    _reference_age: int  # the laps since

    def __init__(
        self, runner: LapRunner, start: Values, budget: float, report: Report, reporter: Reporter
    ) -> None:
        self.runner = runner
        self.start = start
        self.best = start
        self.budget = budget
        self.report = report
        self.reporter = reporter
        requests = len(runner.work.questions)
        self._searched = range(requests // 2)
        self._fresh = range(requests // 2, requests)
        self._block_numbers = count()
        self._tried = {runner.identity(start)}
        self._lap_size = 1
        self._start_seconds = 0.0  # that a lap takes, with the values that the search starts from
        self._best_seconds = 0.0

    def explore(self, skipping: Collection[str]) -> None:
        self._choose_lap_size()
        self._require_time_for_a_search()
        share = comparing.prompt_share(self.runner.work, self._reference.timings)
        levers = [lever for lever in LEVERS if {lever.name, *lever.involves}.isdisjoint(skipping)]
        for lever in sorted(levers, key=lambda lever: lever.expected_gain(share), reverse=True):
            self._pull(lever)
        # The engine that lost may make more of what has been found since.
        for lever in levers:
            if lever.name == "engine" and not self._limit_reached():
                self._pull(lever)

    def prove(self) -> bool:
        """Whether the winner beats the incumbent on requests that the search never saw."""
        if self.runner.identity(self.best) == self.runner.identity(self.start):
            self.report.conclusion = (
                "No real difference: nothing that is free to change beat the server as it is."
            )
            return False
        trial = proof.Proof(self.runner.work)
        while not trial.is_over:
            incumbent, winner = self._proving_round(trial.rounds)
            trial.add_round(incumbent, winner)
        self.report.speedup = trial.gain
        if objection := trial.objection():
            self.report.conclusion = objection
            return False
        self.report.conclusion = f"On fresh requests the winner was {trial.gain} times as fast."
        self.report.conclusion += trial.caveat
        return True

    def _choose_lap_size(self) -> None:
        """Time one request, to learn how many a lap can afford."""
        self._measure_best()
        request_seconds = statistics.mean(
            timing.total for timing in self._reference.timings.values()
        )
        affordable = int(self.budget / LAPS_IN_A_BUDGET / request_seconds)
        self._lap_size = min(max(affordable, FEWEST_REQUESTS), MOST_REQUESTS)
        self._start_seconds = self._reference.seconds + (self._lap_size - 1) * request_seconds
        self._best_seconds = self._start_seconds
        self._reference_age = REFERENCE_LASTS  # one request is too few to compare with

    def _require_time_for_a_search(self) -> None:
        limit = self._limit_reached()
        if limit is None:
            return
        laps = 2 * proof.ROUNDS + LAPS_FOR_A_SHORT_SEARCH
        minutes = (self.report.seconds + laps * self._start_seconds) / 60
        raise Inconclusive(
            f"One trial takes about {self._start_seconds:.0f} s here, "
            f"so {limit} leaves no room for a search.",
            f"Raise it to {minutes + 1:.0f}m or more.",
        )

    def _proving_round(self, number: int) -> tuple[Lap, Lap]:
        """Return a lap of the incumbent and one of the winner. Who goes first alternates."""
        block = self._block(self._fresh, number)
        sides = {"incumbent": self.start, "winner": self.best}
        order = ["winner", "incumbent"] if number % 2 else ["incumbent", "winner"]
        laps = {}
        for side in order:
            laps[side] = self._sound_lap(f"proof {number + 1}: the {side}", sides[side], block)
        return laps["incumbent"], laps["winner"]

    def _pull(self, lever: Lever) -> None:
        """Try each of the lever's changes, on top of whatever is kept meanwhile."""
        while change := self._next_change(lever):
            row = Row(lever.name, change, "not tried")
            args = self.runner.situation(self.best).settings.args
            if set_by_hand := [flag for flag in lever.flags.split() if flag in args]:
                row.note = f"`args` has {set_by_hand[0]}"
            elif limit := self._limit_reached():
                row.note = f"{limit} ran out"
            else:
                self._try(lever, row)
            self._add(row)

    def _next_change(self, lever: Lever) -> Values | None:
        for change in lever.changes(self.runner.situation(self.best)):
            try:
                self._require_it_to_start(self.best | change)
                identity = self.runner.identity(self.best | change)
            except Failure as failure:  # such as an engine that this CPU cannot run
                self._pass_over(lever, change, failure.cause)
                continue
            if identity not in self._tried:
                self._tried.add(identity)
                return change
        return None

    def _require_it_to_start(self, values: Values) -> None:
        """Spend no lap on a change that the engine is known to refuse."""
        after = self.runner.situation(values)
        before = self.runner.situation(self.best)
        disproved = set(conflicts.refusals(before.settings, before.engine))
        if refusals := set(conflicts.refusals(after.settings, after.engine)) - disproved:
            raise Failure("; ".join(sorted(refusals)))

    def _pass_over(self, lever: Lever, change: Values, why: str) -> None:
        if describe(change) not in self._tried:
            self._tried.add(describe(change))
            self._add(Row(lever.name, change, "not tried", note=why))

    def _try(self, lever: Lever, row: Row) -> None:
        challenger = self.best | row.change
        if self._reference_age >= REFERENCE_LASTS:
            self._measure_best()
        lap = self._challenge(challenger, row)
        if row.speedup and WORTH_KEEPING <= row.speedup < BEYOND_DOUBT:
            # One lap can be lucky, so a modest gain must show again, on other requests.
            self._measure_best()
            lap = self._challenge(challenger, row)
        if not row.speedup:
            row.finding = "failed"
            row.note = lap.fault or "real traffic overlapped every request"
            return
        if lever.lossy:
            self._add_cost(row, challenger)
        if row.speedup < WORTH_KEEPING:
            row.finding = "no gain"
        elif lever.lossy or any(map(self.runner.is_users, row.change)):
            row.finding = "suggested"
        else:
            row.finding = "kept"
            self._keep(challenger, lap)

    def _keep(self, values: Values, lap: Lap) -> None:
        self.best = values
        self._best_seconds = lap.seconds
        self._reference = lap
        self._reference_age = 0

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
        number = next(self._block_numbers)
        label = f"the best so far, lap {number + 1}"
        self._reference_block = self._block(self._searched, number)
        self._reference = self._sound_lap(label, self.best, self._reference_block)
        self._reference_age = 0

    def _block(self, indexes: range, number: int) -> list[int]:
        """Pick neighbours in the file, so that they share what they would share in service."""
        size = min(self._lap_size + 1, len(indexes))  # the first only warms the server up
        first = number * max(1, size - 1)
        round_and_round = cycle(indexes)
        return list(islice(round_and_round, first, first + size))

    def _sound_lap(self, label: str, values: Values, block: list[int]) -> Lap:
        """Run a lap that the search cannot do without, again if real traffic spoils it."""
        attempt = label  # each has its own, since the journal would repeat a lap of the same label
        for _ in range(ATTEMPTS):
            lap = self._lap(attempt, values, block)
            if lap.fault:
                raise Inconclusive(f"A trial failed ({label}): {lap.fault}")
            if lap.timings:
                return lap
            attempt += ", again"
        cause = "Real traffic left no quiet time to measure in."
        raise Inconclusive(cause, "Tune when the server is not in use.")

    def _lap(self, label: str, values: Values, block: list[int], rival: Lap | None = None) -> Lap:
        lap = self.runner.run(label, values, block, rival)
        self.report.seconds += lap.seconds
        return lap

    def _limit_reached(self) -> str | None:
        """Name the limit that leaves no time for one more change, the proof and the gate."""
        for_a_change = 2 * self._best_seconds
        for_the_proof = proof.ROUNDS * (self._start_seconds + self._best_seconds)
        for_the_gate = LAPS_FOR_THE_GATE * self._start_seconds
        needed = for_a_change + for_the_proof + for_the_gate
        if needed > self.runner.downtime_left():
            return "`gate.max_downtime`"
        if self.report.seconds + needed > self.budget:
            return "--budget"
        return None

    def _add(self, row: Row) -> None:
        self.report.rows.append(row)
        if row.finding == "not tried":
            return
        if row.speedup:
            result = f"{row.speedup:.2f} times as fast"
        else:
            result = row.note.partition("\n")[0]
        self.reporter.note(f"{describe(row.change)}: {row.finding}, {result}")
