"""The search: one lever at a time, the largest expected gain first."""

import statistics
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import count

from ..engines import conflicts
from ..errors import Failure, Inconclusive
from ..progress import Reporter
from ..store.records import Report, Row, TrialRun, Values, applied, describe
from . import comparing, parts, proof
from .comparison import Comparison, Entry, TrialRunner
from .levers import LEVERS, THINKING
from .situation import Lever

WORTH_KEEPING = 1.04
TRIAL_RUNS_IN_A_BUDGET = 60
USUAL_BUDGET = 900  # seconds, by which a search with no limit sizes its trial runs
FEWEST_REQUESTS = 3  # in a trial run
MOST_REQUESTS = 8
REFERENCE_LASTS = 4  # trial runs, after which the machine may have drifted
TRIAL_RUNS_FOR_THE_GATE = 3  # it takes about as long
TRIAL_RUNS_FOR_OTHER_WORK = 4  # likewise, for each of the two servers
TRIAL_RUNS_FOR_A_SHORT_SEARCH = 12


def measure(comparison: Comparison, best: Values, block: list[int], row: Row) -> None:
    """Fill in the row. It is at most a suggestion, since other requests may need the thought."""
    work = replace(comparison.runner.work, whole_answers=True)
    if not work.has_known_answers:
        row.note = "the workload has no `expect` to tell whether its answers need the thought"
        return
    thinking = Entry("thinking", best, work, block)
    direct = Entry("not thinking", applied(best, row.change), work, block)
    before, after = comparison.challenge(thinking, comparison.sound_trial_run(thinking), direct)
    row.speedup = _whole_speedup(before, after)
    if row.speedup and row.speedup >= proof.WORTH_A_RESTART:  # unless the machine got faster
        again = comparison.sound_trial_run(replace(thinking, label="thinking once more"))
        row.speedup = min(row.speedup, _whole_speedup(again, after) or row.speedup)
    if not row.speedup:
        row.finding = "failed"
        row.note = after.fault or "real traffic overlapped every request"
        return
    answers = comparing.rightness(before.timings, after.timings).values()
    right_before = sum(with_thought for with_thought, _ in answers)
    right_after = sum(without for _, without in answers)
    is_as_right = right_after >= max(1, right_before)
    row.finding = "suggested" if is_as_right and row.speedup >= proof.WORTH_A_RESTART else "no gain"
    row.note = f"{right_after} of {len(answers)} answers right, and {right_before} with thinking"


def _whole_speedup(before: TrialRun, after: TrialRun) -> float | None:
    both = before.timings.keys() & after.timings.keys()
    return comparing.overall([(before.timings[at].total, after.timings[at].total) for at in both])


@dataclass(frozen=True)
class Find:
    """A set-up that was measured, and is not the best."""

    values: Values
    lever: Lever  # in which it differed from the best of its time
    speedup: float  # over the start


class Search:
    _reference: Entry  # the best so far
    _reference_trial_run: TrialRun
    _reference_age: int  # the trial runs since

    def __init__(
        self,
        runner: TrialRunner,
        start: Values,
        budget: float | None,
        report: Report,
        reporter: Reporter,
    ) -> None:
        """With no `budget` it knows no limit, and leaves it to the runner to pause it."""
        self.runner = runner
        self.comparison = Comparison(runner)
        self.parts = parts.Parts.of(runner.work)
        self.start = start
        self.best = start
        self.speedup = 1.0  # of the best over the start, roughly
        self.earlier_bests: list[Find] = []
        self.losers: list[Find] = []
        self.budget = budget
        self.report = report
        self.reporter = reporter
        self._block_numbers = count()
        self._tried = {runner.identity(start)}
        self._trial_run_size = 1
        self._start_seconds = (
            0.0  # that a trial run takes, with the values that the search starts from
        )
        self._best_seconds = 0.0

    def explore(self, skipping: Collection[str]) -> None:
        try:
            self._choose_trial_run_size()
            self._require_time_for_a_search()
            self._pull_all(skipping)
        finally:
            self.report.seconds = self.comparison.seconds

    @property
    def is_unattended(self) -> bool:
        return self.budget is None

    def prove(self, reference: Values, challenger: Values, suggestion: str = "") -> proof.Proof:
        """Compare the two on requests that chose neither."""
        comparison = self.comparison
        work = self.runner.work
        trial = proof.Proof(work)
        while not trial.is_over:
            block = self._block(self.parts.fresh, trial.rounds)
            title = f"proof {trial.rounds + 1}"
            one = Entry(f"{title}: the incumbent", reference, work, block)
            other = Entry(f"{title}: {suggestion or 'the winner'}", challenger, work, block)
            if suggestion:  # which may end early, or need no restart
                one = replace(one, label=f"{title}: without {suggestion}")
                trial.add_round(*comparison.challenge(one, comparison.sound_trial_run(one), other))
            else:
                trial.add_round(*comparison.round(trial.rounds, one, other))
        return trial

    def _block(self, indexes: range, number: int) -> list[int]:
        return parts.block(indexes, number, self._trial_run_size, self.runner.work.at_once)

    def _pull_all(self, skipping: Collection[str]) -> None:
        timings = self._reference_trial_run.timings
        share = comparing.prompt_share(self.runner.work, timings)
        levers = [lever for lever in LEVERS if {lever.name, *lever.involves}.isdisjoint(skipping)]
        levers.sort(key=lambda lever: lever.expected_gain(share), reverse=True)
        for lever in levers:
            self._pull(lever)
        # The engine that lost may make more of what has been found since.
        for lever in levers:
            if lever.name == "engine" and not self._limit_reached(self.best):
                self._pull(lever)
        if THINKING.name not in skipping and any(timing.thought for timing in timings.values()):
            self._pull(THINKING)

    def _choose_trial_run_size(self) -> None:
        """Time one request, or one batch, to learn how many a trial run can afford."""
        self._measure_best()
        timings = self._reference_trial_run.timings.values()
        request_seconds = statistics.mean(timing.total for timing in timings)
        affordable = int((self.budget or USUAL_BUDGET) / TRIAL_RUNS_IN_A_BUDGET / request_seconds)
        self._trial_run_size = min(max(affordable, FEWEST_REQUESTS), MOST_REQUESTS)
        further_requests = max(0, self._trial_run_size - len(timings))
        self._start_seconds = self._reference_trial_run.seconds + further_requests * request_seconds
        self._best_seconds = self._start_seconds
        if further_requests:  # these were too few to compare with
            self._reference_age = REFERENCE_LASTS

    def _require_time_for_a_search(self) -> None:
        limit = self._limit_reached(self.start)
        if limit is None:
            return
        trial_runs = 2 * proof.ROUNDS + TRIAL_RUNS_FOR_A_SHORT_SEARCH
        minutes = (self.comparison.seconds + trial_runs * self._start_seconds) / 60
        raise Inconclusive(
            f"One trial takes about {self._start_seconds:.0f} s here, "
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
            elif limit := self._limit_reached(applied(self.best, change)):
                row.note = f"{limit} ran out"
            elif lever is THINKING:
                block = parts.block(self.parts.searched, 0, MOST_REQUESTS, self.runner.work.at_once)
                measure(self.comparison, self.best, block, row)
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
        if self._reference_age >= REFERENCE_LASTS:
            self._measure_best()
        trial_run = self._challenge(challenger, row)
        is_the_owners_choice = lever.lossy or any(map(self.runner.is_users, row.change))
        if row.speedup and row.speedup >= WORTH_KEEPING and not is_the_owners_choice:
            # One trial run can be lucky, so the gain must show again, on other requests.
            self._measure_best()
            trial_run = self._challenge(challenger, row)
        if not row.speedup:
            row.finding = "not tried" if trial_run.was_refused else "failed"
            row.note = trial_run.fault or "real traffic overlapped every request"
            return
        if lever.lossy:
            self._add_cost(row, challenger)
        if row.speedup < WORTH_KEEPING:
            row.finding = "no gain"
            if not is_the_owners_choice:
                self.losers.append(Find(challenger, lever, self.speedup * row.speedup))
        elif is_the_owners_choice:
            self._suggest(challenger, row)
        else:
            row.finding = "kept"
            self.earlier_bests.append(Find(self.best, lever, self.speedup))
            self.speedup *= row.speedup
            self._keep(challenger, trial_run)

    def _suggest(self, challenger: Values, row: Row) -> None:
        """The owner may act on a suggestion, so it needs the proof that a winner needs."""
        if limit := self._limit_reached(challenger, rounds=proof.ROUNDS):
            row.note = f"{limit} ran out before its gain could be proved"
            return
        try:
            trial = self.prove(self.best, challenger, suggestion=describe(row.change))
        except Inconclusive as doubt:
            row.finding, row.speedup, row.note = "failed", None, doubt.cause
            return
        row.speedup = trial.gain.value
        objection = trial.objection()
        row.finding = "no gain" if objection else "suggested"
        row.note = objection or row.note

    def _keep(self, values: Values, trial_run: TrialRun) -> None:
        self.best = values
        self._best_seconds = trial_run.seconds
        self._reference = replace(self._reference, values=values)
        self._reference_trial_run = trial_run
        self._reference_age = 0

    def _challenge(self, challenger: Values, row: Row) -> TrialRun:
        entry = replace(self._reference, label=describe(row.change), values=challenger)
        self._reference_trial_run, trial_run = self.comparison.challenge(
            self._reference, self._reference_trial_run, entry
        )
        row.speedup = comparing.speedup(
            self.runner.work, self._reference_trial_run.timings, trial_run.timings
        )
        self._reference_age += 1
        return trial_run

    def _add_cost(self, row: Row, challenger: Values) -> None:
        try:
            row.divergence = self.runner.divergence(self.best, challenger)
        except Failure as failure:
            row.note = f"its cost in quality is unknown: {failure.cause}"

    def _measure_best(self) -> None:
        number = next(self._block_numbers)
        block = self._block(self.parts.searched, number)
        label = f"the best so far, trial run {number + 1}"
        self._reference = Entry(label, self.best, self.runner.work, block)
        self._reference_trial_run = self.comparison.sound_trial_run(self._reference)
        self._reference_age = 0

    def _limit_reached(self, challenger: Values, rounds: int = 1) -> str | None:
        """Name the limit that leaves no time for this change, the verdict and the gate."""
        if self.budget is None:
            return None
        for_the_change = 2 * rounds * self._best_seconds
        for_the_gate = TRIAL_RUNS_FOR_THE_GATE * self._start_seconds
        downtime = for_the_gate
        if self.runner.takes_a_turn(challenger):
            downtime += for_the_change
        for values, seconds in ((self.start, self._start_seconds), (self.best, self._best_seconds)):
            if self.runner.takes_a_turn(values):
                downtime += (proof.ROUNDS + TRIAL_RUNS_FOR_OTHER_WORK) * seconds
        if downtime > max(for_the_gate, self.runner.downtime_left()):
            return "`gate.max_downtime`"
        for_the_proof = proof.ROUNDS * (self._start_seconds + self._best_seconds)
        if self.comparison.seconds + for_the_change + for_the_proof + for_the_gate > self.budget:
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
