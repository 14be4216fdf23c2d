"""The search: one lever at a time, the largest expected gain first."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from ..engines import conflicts
from ..errors import Failure, Inconclusive
from ..progress import Reporter
from ..store.records import Report, Row, Values, applied, describe
from . import evidence, other_work
from .comparison import Comparer, Comparison, Result, TrialRunner
from .levers import LEVERS, THINKING
from .parts import Parts
from .situation import Lever

WORTH_KEEPING = 1.03
WORTH_A_RESTART = 1.05
COSTS_NOTHING = 0.97
SPEAKS_FOR_ITSELF = 1.1  # a gain that other work has no say in
FEWEST_FOR_A_PROOF = 8  # pairs, so that it sees enough answers too
# What must follow the last lever takes about as long as this many rounds.
ROUNDS_FOR_THE_PROOF = 2
ROUNDS_FOR_THE_GATE = 2
ROUNDS_FOR_OTHER_WORK = 2
ROUNDS_FOR_A_SHORT_SEARCH = 12
SHARE_FOR_ONE_LEVER = 0.25  # of a budget


@dataclass(frozen=True)
class Find:
    """A set-up that was measured, and is not the best."""

    values: Values
    lever: Lever  # in which it differed from the best of its time
    speedup: float  # over the start


class Search:
    def __init__(
        self,
        runner: TrialRunner,
        start: Values,
        budget: float | None,
        report: Report,
        reporter: Reporter,
        skipping: Collection[str] = (),
    ) -> None:
        """With no `budget` it knows no limit, and leaves it to the runner to pause it."""
        self.runner = runner
        self.comparer = Comparer(runner)
        self.parts = Parts.of(runner.work)
        self.start = start
        self.best = start
        self.speedup = 1.0  # of the best over the start, roughly
        self.earlier_bests: list[Find] = []
        self.losers: list[Find] = []
        self.kept_for: str | None = None  # other work, for whose sake a change was kept
        self.budget = budget
        self.report = report
        self.reporter = reporter
        self._levers = [
            lever
            for lever in (*LEVERS, THINKING)
            if {lever.name, *lever.involves}.isdisjoint(skipping)
        ]
        self._tried = {runner.identity(start)}

    @property
    def is_unattended(self) -> bool:
        return self.budget is None

    def explore(self) -> Iterator[None]:
        """Try every lever. After the major ones, yield before each, so that a gain can serve."""
        for lever in self._levers:
            if lever.is_major:
                self._pull(lever)
        share = self._prompt_share()
        levers = [lever for lever in self._levers if not lever.is_major and lever is not THINKING]
        for lever in sorted(levers, key=lambda lever: lever.expected_gain(share), reverse=True):
            yield
            self._pull(lever)
        for lever in self._levers:
            # The engine that lost may make more of what has been found since.
            if lever.name == "engine" and not self._limit_reached(self.best):
                self._pull(lever)
            if lever is THINKING and self._thinks():
                self._pull(lever)
        self._require_time_for_a_search()

    def prove(self, reference: Values, challenger: Values, label: str = "the proof") -> Result:
        """Compare the two on requests that chose neither."""
        comparison = Comparison(label, reference, challenger, self.runner.work, self.parts.fresh)
        test = evidence.gains(WORTH_A_RESTART, self._fewest_for_a_proof, evidence.TO_REPORT)
        return self.comparer.compare(comparison, test)

    @property
    def _fewest_for_a_proof(self) -> int:
        return max(evidence.FEWEST_PAIRS, FEWEST_FOR_A_PROOF // self.runner.work.at_once)

    def _prompt_share(self) -> float:
        """Return the share of the work's time that goes on waiting for first tokens."""
        timings = [pair.before for pair in self.comparer.seen]
        whole = sum(timing.total for timing in timings)
        return sum(timing.first for timing in timings) / whole if whole else 0

    def _thinks(self) -> bool:
        """With no other lever tried, that is not known yet."""
        seen = self.comparer.seen
        return not seen or any(pair.before.thought for pair in seen)

    def _require_time_for_a_search(self) -> None:
        limit = self._limit_reached(self.start)
        is_decided = any(row.finding != "not tried" for row in self.report.rows)
        if limit and not is_decided:
            minutes = ROUNDS_FOR_A_SHORT_SEARCH * self._round_seconds / 60
            raise Inconclusive(
                f"One round of trials takes about {self._round_seconds:.0f} s here, "
                f"so {limit} leaves no room for a search.",
                f"Raise it to {minutes + 1:.0f}m or more.",
            )

    def _pull(self, lever: Lever) -> None:
        """Try each of the lever's changes, on top of whatever is kept meanwhile."""
        while change := self._next_change(lever):
            row = Row(lever.name, change, "not tried")
            args = self.runner.situation(self.best).settings.args
            if set_by_hand := [flag for flag in lever.flags.split() if flag in args]:
                row.note = f"`args` has {set_by_hand[0]}"
            elif lever is THINKING:
                self._try_without_thinking(row)
            else:
                self._try(lever, row)
            self._add(row)

    def _next_change(self, lever: Lever) -> Values | None:
        for change in lever.changes(self.runner.situation(self.best)):
            values = applied(self.best, change)
            try:
                self._require_it_to_start(values)
                identity = self.runner.identity(values)
            except Failure as failure:  # such as an engine that this CPU cannot run
                self._pass_over(lever, change, failure.cause)
                continue
            if identity not in self._tried:
                self._tried.add(identity)
                return change
        return None

    def _require_it_to_start(self, values: Values) -> None:
        """Try no change that the engine is known to refuse, or the host cannot hold."""
        after = self.runner.situation(values)
        before = self.runner.situation(self.best)
        disproved = set(conflicts.refusals(before.settings, before.engine))
        if refusals := set(conflicts.refusals(after.settings, after.engine)) - disproved:
            raise Failure("; ".join(sorted(refusals)))
        if obstacle := self.runner.obstacle(values):
            raise Failure(obstacle)

    def _pass_over(self, lever: Lever, change: Values, why: str) -> None:
        if describe(change) not in self._tried:
            self._tried.add(describe(change))
            self._add(Row(lever.name, change, "not tried", note=why))

    def _try(self, lever: Lever, row: Row) -> None:
        challenger = applied(self.best, row.change)
        label = describe(row.change)
        comparison = Comparison(label, self.best, challenger, self.runner.work, self.parts.searched)
        result = self._measure(comparison, evidence.gains(WORTH_KEEPING), row)
        if result.answer is None or row.speedup is None:
            return
        row.finding = "no gain"
        if lever.lossy:
            self._add_cost(row, challenger)
        if lever.lossy or any(map(self.runner.is_users, row.change)):
            if result.answer:
                self._suggest(challenger, row)
        elif self._is_better(lever, comparison, result.answer, row):
            row.finding = "kept"
            self.earlier_bests.append(Find(self.best, lever, self.speedup))
            self.speedup *= row.speedup
            self.best = challenger
        else:
            self.losers.append(Find(challenger, lever, self.speedup * row.speedup))

    def _is_better(self, lever: Lever, comparison: Comparison, gains: bool, row: Row) -> bool:
        """Where the named work hardly differs, the work on which the lever tells most decides."""
        name = lever.also_for
        is_close = COSTS_NOTHING <= (row.speedup or 0) < SPEAKS_FOR_ITSELF
        if not (name and is_close) or name == self.runner.work.name:
            return gains
        sides = (comparison.reference, comparison.challenger)
        elsewhere = other_work.comparison_on(name, self.runner, comparison.label, sides)
        if elsewhere is None:
            return gains
        clear = other_work.CLEAR_GAIN
        test = evidence.keeps(1 / clear) if gains else evidence.gains(clear)
        result = self._within_the_limits(elsewhere, test)
        if result.answer is None or result.estimate is None or result.answer == gains:
            return gains
        row.note = f"it does `{name}` {result.estimate.speedup:.2f} times as fast"
        self.kept_for = name if result.answer else self.kept_for
        return result.answer

    def _try_without_thinking(self, row: Row) -> None:
        """It is at most a suggestion, since other requests may need the thought."""
        work = replace(self.runner.work, whole_answers=True)
        if not work.has_known_answers:
            row.note = "the workload has no `expect` to tell whether its answers need the thought"
            return
        sides = (self.best, applied(self.best, row.change))
        comparison = Comparison("not thinking", *sides, work, self.parts.searched, whole=True)
        test = evidence.gains(WORTH_A_RESTART, self._fewest_for_a_proof)
        result = self._measure(comparison, test, row)
        if result.answer is not None:
            before, after = result.right
            row.finding = "suggested" if result.answer and after >= max(1, before) else "no gain"
            row.note = f"{after} of {len(result.pairs)} answers right, and {before} with thinking"

    def _measure(self, comparison: Comparison, test: evidence.Test, row: Row) -> Result:
        """Put the speed in the row, or else why there is no answer."""
        result = self._within_the_limits(comparison, test)
        row.speedup = result.estimate.speedup if result.estimate else None
        if result.failure:
            row.finding = "not tried" if result.failure.was_refused else "failed"
            row.note = result.failure.fault
        elif result.answer is None:
            limit = self._limit_reached(comparison.challenger) or "its share of the time"
            when = " before it could be told from noise" if result.estimate else ""
            row.note = f"{limit} ran out{when}"
        return result

    def _within_the_limits(self, comparison: Comparison, test: evidence.Test) -> Result:
        began = self.comparer.seconds

        def may_go_on(result: Result) -> bool:
            spent = self.comparer.seconds - began
            is_promising = result.estimate and result.estimate.speedup >= SPEAKS_FOR_ITSELF
            share = SHARE_FOR_ONE_LEVER * (self.budget or math.inf)
            has_had_its_share = spent > share and not is_promising
            return not has_had_its_share and not self._limit_reached(comparison.challenger)

        return self.comparer.compare(comparison, test, may_go_on)

    def _suggest(self, challenger: Values, row: Row) -> None:
        """The owner may act on a suggestion, so it needs the proof that a winner needs."""
        if limit := self._limit_reached(challenger, ROUNDS_FOR_THE_PROOF):
            row.finding = "not tried"
            row.note = f"{limit} ran out before its gain could be proved"
            return
        result = self.prove(self.best, challenger, f"the proof of {describe(row.change)}")
        row.speedup = result.estimate.speedup if result.estimate else None
        if result.failure:
            row.finding, row.note = "failed", result.failure.fault
        elif objection := objection_to(result):
            row.note = objection
        else:
            row.finding = "suggested"

    def _add_cost(self, row: Row, challenger: Values) -> None:
        try:
            row.divergence = self.runner.divergence(self.best, challenger)
        except Failure as failure:
            row.note = f"its cost in quality is unknown: {failure.cause}"

    @property
    def _round_seconds(self) -> float:
        return self.comparer.seconds / max(1, self.comparer.rounds)

    def _limit_reached(self, challenger: Values, rounds: int = 1) -> str | None:
        """Name the limit that leaves no time for those rounds, the verdict and the gate."""
        if self.budget is None:
            return None
        rounds += ROUNDS_FOR_THE_PROOF + ROUNDS_FOR_THE_GATE
        downtime = (rounds + ROUNDS_FOR_OTHER_WORK) * self._round_seconds
        takes_turns = any(map(self.runner.takes_a_turn, (self.start, self.best, challenger)))
        if takes_turns and downtime > self.runner.downtime_left():
            return "`gate.max_downtime`"
        is_over = self.comparer.seconds + rounds * self._round_seconds > self.budget
        return "--budget" if is_over else None

    def _add(self, row: Row) -> None:
        self.report.rows.append(row)
        self.report.seconds = self.comparer.seconds
        if row.finding == "not tried":
            return
        if row.speedup:
            result = f"{row.speedup:.2f} times as fast"
        else:
            result = row.note.partition("\n")[0]
        self.reporter.note(f"{describe(row.change)}: {row.finding}, {result}")


def objection_to(proof: Result, gains_elsewhere: bool = False) -> str | None:
    """Say why the challenger should not serve, if there is a reason."""
    if proof.estimate is None:
        raise Inconclusive(proof.failure.fault if proof.failure else "The proof had no sample.")
    if not proof.answer and not gains_elsewhere:
        gain = proof.estimate.ratio
        return f"No real difference: on fresh requests the best find was {gain} times as fast."
    before, after = proof.right
    asked = len(proof.pairs)
    if before - after > max(1, asked // 8):  # other rounding can tip an answer
        return f"The winner was faster, but got {before - after} more of {asked} answers wrong."
    return None
