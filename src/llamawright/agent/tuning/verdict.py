"""From a search's finds to a winner: one that harms no other work, and wins on fresh requests."""

from collections.abc import Collection
from dataclasses import dataclass

from ..errors import Inconclusive
from ..measure.profiles import profile
from ..measure.work import Work
from ..store.records import Row, Values
from . import comparing, proof
from .comparison import Comparison, Entry
from .search import Find, Search
from .situation import Situation

MOST_ROUNDS = 5
# On a shared machine one round can be a fifth out, so several in a row must agree.
ROUNDS_TO_PASS = 2
ROUNDS_TO_FAIL = 3
BEYOND_DOUBT = 1.5  # times the floor, or a share of it
STEPS_BACK = 4


@dataclass(frozen=True)
class Sample:
    requests: int  # in a trial run
    context: int  # that each needs
    prompt_share: float  # roughly, of its time


SAMPLES = {
    "parsing": Sample(requests=3, context=256, prompt_share=0.2),
    "chat": Sample(requests=2, context=512, prompt_share=0.05),
    "long-context": Sample(requests=1, context=2560, prompt_share=0.8),
}


def speedup_on(
    name: str, comparison: Comparison, incumbent: Values, winner: Values, floor: float
) -> float | None:
    """Return how many times as fast the winner is there. None if the requests are too long."""
    sample = SAMPLES[name]
    if _context_of(comparison.runner.situation(incumbent)) < sample.context:
        return None
    warm_up = profile("parsing").questions[-1]  # a long one would double the trial run
    work = Work(name, (warm_up, *profile(name).questions))
    pairs = []
    against_the_floor: list[float] = []
    for number in range(MOST_ROUNDS):
        first = 1 + number * sample.requests
        block = [0, *range(first, first + sample.requests)]
        before, after = comparison.round(
            number,
            Entry(f"{name} {number + 1}: the incumbent", incumbent, work, block),
            Entry(f"{name} {number + 1}: the winner", winner, work, block),
        )
        pairs += comparing.paired_seconds(work, before.timings, after.timings)
        if speedup := comparing.speedup(work, before.timings, after.timings):
            against_the_floor.append(speedup / floor)
        if _is_settled(against_the_floor):
            break
    if not pairs:
        raise Inconclusive(f"Real traffic left no quiet time to measure `{name}` in.")
    return comparing.overall(pairs)


def _is_settled(rounds: list[float]) -> bool:
    if rounds and (min(rounds) >= BEYOND_DOUBT or max(rounds) <= 1 / BEYOND_DOUBT):
        return True
    has_passed = len(rounds) >= ROUNDS_TO_PASS and min(rounds) >= 1
    return has_passed or (len(rounds) >= ROUNDS_TO_FAIL and max(rounds) < 1)


def _context_of(now: Situation) -> int:
    """Return the tokens that one request may have."""
    context = now.settings.context or now.shape.trained_context
    is_divided = now.is_ik or not now.settings.unified_kv
    return context // (now.settings.parallel or 1) if is_divided else context


class Verdict:
    def __init__(self, search: Search, tolerance: float, accepted: Collection[str]) -> None:
        """`tolerance` is the gate's, in percent. The `accepted` workloads may lose more."""
        self.search = search
        self.report = search.report
        self.floor = 1 - tolerance / 100
        self.accepted = accepted

    def winner(self) -> Values | None:
        """Return the values that should serve, or None if the incumbent's should."""
        search = self.search
        if search.runner.identity(search.best) == search.runner.identity(search.start):
            self.report.conclusion = (
                "No real difference: nothing that is free to change beat the server as it is."
            )
            return None
        try:
            harmed = self._harmed_by(search.best)
            if harmed:
                return self._in_place_of_the_best(harmed)
            return self._adoptable(search.best) if self._prove(search.best) else None
        finally:
            self.report.seconds = search.comparison.seconds

    def _in_place_of_the_best(self, harmed: str) -> Values | None:
        """Suggest the best find, and return the fastest runner-up that harms no other work."""
        search = self.search
        effects = self.report.profiles
        loss = f"it does `{harmed}` {effects[harmed]:.2f} times as fast"
        note = f"{loss}; to allow that, add {harmed} to --accept or to `workload.accept`"
        for find in self._runners_up(harmed):
            if self._harmed_by(find.values, suspect=harmed) is None:
                self.report.conclusion = f"The best find was passed over, since {loss}. "
                if gain := self._prove(find.values):
                    self._suggest(search.best, gain * search.speedup / find.speedup, note)
                return self._adoptable(find.values) if gain else None
        self.report.profiles = effects
        if gain := self._prove(search.best):
            self._suggest(search.best, gain, note)
            self.report.conclusion = f"Nothing was changed: the best find was faster, but {note}."
        return None

    def _suggest(self, values: Values, speedup: float, note: str) -> None:
        self.report.rows.append(Row("all kept", values, "suggested", speedup, note=note))

    def _harmed_by(self, values: Values, suspect: str | None = None) -> str | None:
        """Measure the other workloads into the report, and name one that loses too much.

        Where the `suspect` still does, no time is spent on the rest.
        """
        search = self.search
        others = [name for name in SAMPLES if name != search.runner.work.name]
        self.report.profiles = {}
        harmed = None
        for name in sorted(others, key=lambda name: name != suspect):
            speedup = speedup_on(name, search.comparison, search.start, values, self.floor)
            self.report.profiles[name] = speedup
            if speedup and speedup < self.floor and name not in self.accepted:
                harmed = name
            if suspect and harmed:
                break
        return harmed

    def _runners_up(self, harmed: str) -> list[Find]:
        """Undo the kept changes from the last, or take the loser that bears most on that work."""
        share = SAMPLES[harmed].prompt_share
        finds = self.search.earlier_bests[-STEPS_BACK:]
        losers = [find for find in self.search.losers if find.lever.name != "engine"]
        losers.sort(key=lambda find: (find.lever.expected_gain(share), find.speedup))
        finds += losers[-1:]
        gains = [find for find in finds if find.speedup >= proof.WORTH_A_RESTART]
        return sorted(gains, key=lambda find: find.speedup, reverse=True)

    def _prove(self, winner: Values) -> float | None:
        """Return its gain on requests that the search never saw, or None if it did not win."""
        trial = self.search.prove(self.search.start, winner)
        self.report.speedup = trial.gain
        if objection := trial.objection():
            self.report.conclusion += objection
            return None
        self.report.conclusion += f"On fresh requests the winner was {trial.gain} times as fast."
        self.report.conclusion += trial.caveat
        return trial.gain.value

    def _adoptable(self, winner: Values) -> Values | None:
        """Even an answer that is lost to other rounding is the owner's to give up."""
        search = self.search
        if lost := search.comparison.newly_wrong(search.start, winner):
            note = f"got {lost} answer(s) wrong that the server gets right"
            self.report.conclusion += f" It {note}."
            if search.is_unattended:
                assert self.report.speedup
                self.report.conclusion += " So nothing was changed."
                self._suggest(winner, self.report.speedup.value, f"it {note}")
                return None
        return winner
