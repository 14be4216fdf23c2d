"""Comparing two set-ups, in as many rounds as it takes to tell."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from ..errors import Inconclusive
from ..measure.work import Work
from ..store.records import TrialRun, Values
from . import speculation
from .comparing import Pair
from .evidence import Estimate, Evidence, Noise, Sample, Test
from .parts import Batch, Round, batches_for
from .situation import Situation

MOST_ROUNDS = 400
MOST_EMPTY_ROUNDS = 3  # in a row

Runs = tuple[TrialRun, TrialRun]  # the reference's and the challenger's


class TrialRunner(Protocol):
    """What the search needs of a machine. `trial_runs.TrialRuns` is the real one."""

    work: Work

    def situation(self, values: Values) -> Situation: ...

    def identity(self, values: Values) -> str: ...

    def is_users(self, key: str) -> bool: ...

    def obstacle(self, values: Values) -> str | None: ...

    def takes_a_turn(self, values: Values) -> bool: ...

    def downtime_left(self) -> float: ...

    def run(self, round: Round, is_enough: Callable[[Runs], bool]) -> Runs: ...

    def divergence(self, reference: Values, other: Values) -> float: ...


@dataclass(frozen=True)
class Comparison:
    label: str
    reference: Values
    challenger: Values
    work: Work
    requests: range
    teaches: bool = True  # a lookup is taught first, if either side has one that learns
    whole: bool = False  # a shorter answer counts as a faster one


@dataclass
class Result:
    answer: bool | None = None
    estimate: Estimate | None = None
    failure: TrialRun | None = None  # the challenger's
    pairs: dict[int, Pair] = field(default_factory=dict)  # the last of each request

    @property
    def right(self) -> tuple[int, int]:
        """Count the reference's right answers, and the challenger's."""
        pairs = self.pairs.values()
        before = sum(bool(pair.before.right) for pair in pairs)
        return before, sum(bool(pair.after.right) for pair in pairs)


class Comparer:
    """Its answers depend only on the runner's, so a search resumes by asking again."""

    def __init__(self, runner: TrialRunner) -> None:
        self.runner = runner
        self.seconds = 0.0
        self.rounds = 0
        self.seen: list[Pair] = []  # of the named workload
        self._noise = Noise()
        # Whether each answer was right, by the set-up and then by the request.
        self._marks: dict[str, dict[str, set[bool | None]]] = defaultdict(lambda: defaultdict(set))

    def compare(
        self,
        comparison: Comparison,
        test: Test,
        may_go_on: Callable[[Result], bool] = lambda _: True,
    ) -> Result:
        """Sample until the test has its answer. `may_go_on` is asked before each round."""
        samples = _Samples(self.runner, comparison, test, self._noise)
        empty_rounds = 0
        for number in range(MOST_ROUNDS):
            if samples.result.answer is not None or not may_go_on(samples.result):
                break
            round = samples.plan(number)
            runs = self.runner.run(round, samples.would_be_enough)
            self._note(round, runs)
            if runs[0].fault:
                raise Inconclusive(f"A trial failed ({comparison.label}): {runs[0].fault}")
            if runs[1].fault:
                return Result(failure=runs[1])
            empty_rounds = 0 if samples.add(runs) else empty_rounds + 1
            if empty_rounds == MOST_EMPTY_ROUNDS:
                cause = "Real traffic left no quiet time to measure in."
                raise Inconclusive(cause, "Tune when the server is less busy.")
        if samples.result.estimate:
            self._noise = self._noise.after(samples.evidence)
        if comparison.work is self.runner.work:
            self.seen += samples.result.pairs.values()
        return samples.result

    def newly_wrong(self, one: Values, other: Values) -> int:
        """Count the requests that `one` has always got right, and `other` has not."""
        before, after = (self._marks[self.runner.identity(values)] for values in (one, other))
        return sum(marks == {True} and False in after[index] for index, marks in before.items())

    def _note(self, round: Round, runs: Runs) -> None:
        self.rounds += 1
        for values, run in zip(round.sides, runs, strict=True):
            self.seconds += run.seconds
            if round.work is self.runner.work:
                marks = self._marks[self.runner.identity(values)]
                for index, timing in run.timings.items():
                    marks[index].add(timing.right)


class _Samples:
    """One comparison's samples so far."""

    _round: Round

    def __init__(
        self, runner: TrialRunner, comparison: Comparison, test: Test, noise: Noise
    ) -> None:
        self.result = Result()
        self.evidence = Evidence()
        self._comparison = comparison
        self._test = test
        self._noise = noise
        sides = [runner.situation(comparison.reference), runner.situation(comparison.challenger)]
        self._teaches = comparison.teaches and speculation.needs_lessons(*sides)
        self._counts_tell = speculation.differ_only_in_lookups(*sides)
        self._reference_learns = speculation.learns(sides[0])
        # Lessons would only widen its loss, so it may lose before they are over.
        self._may_lose_early = self._teaches and not speculation.learns(sides[1])

    def plan(self, number: int) -> Round:
        comparison = self._comparison
        batches = batches_for(comparison.work, comparison.requests, number, self._teaches)
        sides = (comparison.reference, comparison.challenger)
        self._round = Round(
            comparison.label, number, sides, comparison.work, *batches, self._reference_learns
        )
        return self._round

    def would_be_enough(self, runs: Runs) -> bool:
        return self._judge(runs)[0].answer is not None

    def add(self, runs: Runs) -> bool:
        """Return whether the round told anything."""
        self.result, samples = self._judge(runs)
        if samples:
            self.evidence = self.evidence.with_a_round(samples)
        return bool(samples)

    def _judge(self, runs: Runs) -> tuple[Result, list[Sample]]:
        pairs, samples = self._paired(runs, self._round.timed)
        if samples:
            estimate = self._noise.estimate(self.evidence.with_a_round(samples))
            result = Result(self._test(estimate), estimate, pairs=self.result.pairs | pairs)
            return result, samples
        _, early = self._paired(runs, self._round.lessons[1:])
        if early and self._may_lose_early:
            estimate = self._noise.estimate(Evidence().with_a_round(early))
            if estimate.is_a_clear_loss and self._test(estimate) is False:
                return replace(self.result, answer=False, estimate=estimate), early
        return self.result, []

    def _paired(self, runs: Runs, batches: Sequence[Batch]) -> tuple[dict[int, Pair], list[Sample]]:
        """Requests that are sent together share their time, so they are one sample."""
        before, after = (run.timings for run in runs)
        questions = self._comparison.work.questions
        both = before.keys() & after.keys()
        whole = [batch for batch in batches if str(batch[0]) in both]
        pairs = {
            index: Pair(questions[index], before[str(index)], after[str(index)])
            for batch in whole
            for index in batch
        }
        # An engine that does not count its guesses looks like one that made none.
        has_counts = any(timing.drafted for timing in (*before.values(), *after.values()))
        by_counts = self._counts_tell and has_counts and self._comparison.work.at_once == 1
        samples = [pairs[batch[0]].sample(self._comparison.whole, by_counts) for batch in whole]
        return pairs, self._noise.without_stalls(samples)
