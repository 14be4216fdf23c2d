"""From a search's finds to a winner: one that harms no other work, and wins on fresh requests."""

from collections.abc import Collection

from ..errors import Inconclusive
from ..measure.profiles import PROFILES
from ..store.records import Row, Values
from . import evidence, other_work
from .comparison import Result
from .search import COSTS_NOTHING, WORTH_A_RESTART, Find, Search, objection_to

WORTH_SERVING_FIRST = 1.2
# Twice the speed on the work that the owner named may cost other work up to 29%.
SHARE_OF_THE_GAIN = 0.5
STEPS_BACK = 4
LOSERS_TO_RECALL = 3


def find_a_winner(
    search: Search, tolerance: float, accepted: Collection[str]
) -> tuple[Values | None, bool]:
    """Return the values that should serve, if any, and whether levers are left to try.

    The host's own search can take hours, so a large gain serves first.
    """
    enough = WORTH_SERVING_FIRST
    for _ in search.explore():
        if not search.is_unattended or search.speedup < enough:
            continue
        rows = list(search.report.rows)
        if winner := Verdict(search, tolerance, accepted).winner():
            return winner, True
        search.report.rows, search.report.conclusion = rows, ""
        enough = search.speedup * WORTH_SERVING_FIRST
    return Verdict(search, tolerance, accepted).winner(), False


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
            harmed = self._harmed_by(search.best, search.speedup)
            if harmed:
                return self._in_place_of_the_best(harmed)
            return self._adoptable(search.best) if self._prove(search.best) else None
        finally:
            self.report.seconds = search.comparer.seconds

    def _in_place_of_the_best(self, harmed: str) -> Values | None:
        """Suggest the best find, and return the fastest runner-up that harms no other work."""
        search = self.search
        effects = self.report.profiles
        loss = f"it does `{harmed}` {effects[harmed]:.2f} times as fast"
        note = f"{loss}; to allow that, add {harmed} to --accept or to `workload.accept`"
        for find in self._runners_up(harmed):
            if self._harmed_by(find.values, find.speedup, suspect=harmed) is None:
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

    def _harmed_by(self, values: Values, speedup: float, suspect: str | None = None) -> str | None:
        """Measure the other workloads into the report, and name one that loses too much.

        Where the `suspect` still does, no time is spent on the rest.
        """
        others = [name for name in PROFILES if name != self.search.runner.work.name]
        self.report.profiles = {}
        floor = min(self.floor, speedup**-SHARE_OF_THE_GAIN)
        harmed = None
        for name in sorted(others, key=lambda name: name != suspect):
            result = self._compare_on(name, "the winner", values, evidence.keeps(floor))
            self.report.profiles[name] = result.estimate.speedup if result.estimate else None
            if result.answer is False and name not in self.accepted:
                harmed = name
            if suspect and harmed:
                break
        return harmed

    def _compare_on(self, name: str, label: str, values: Values, test: evidence.Test) -> Result:
        """The result is empty if the requests are too long."""
        search = self.search
        sides = (search.start, values)
        comparison = other_work.comparison_on(name, search.runner, label, sides, fresh=True)
        if comparison is None:
            return Result()
        result = search.comparer.compare(comparison, test)
        if result.failure:
            raise Inconclusive(f"A trial failed ({comparison.label}): {result.failure.fault}")
        return result

    def _runners_up(self, harmed: str) -> list[Find]:
        """Undo the kept changes from the last, or take the losers that bear most on that work."""
        share = other_work.PROMPT_SHARES[harmed]
        finds = self.search.earlier_bests[-STEPS_BACK:]
        losers = [find for find in self.search.losers if find.speedup >= WORTH_A_RESTART]
        losers.sort(key=lambda find: (find.lever.expected_gain(share), find.speedup))
        finds += losers[-LOSERS_TO_RECALL:]
        gains = [find for find in finds if find.speedup >= WORTH_A_RESTART]
        return sorted(gains, key=lambda find: find.speedup, reverse=True)

    def _prove(self, winner: Values) -> float | None:
        """Return its gain on requests that the search never saw, or None if it did not win."""
        search = self.search
        proof = search.prove(search.start, winner)
        objection = objection_to(proof, not proof.answer and self._gains_elsewhere(winner, proof))
        assert proof.estimate
        self.report.speedup = gain = proof.estimate.ratio
        if objection:
            self.report.conclusion += objection
            return None
        self.report.conclusion += f"On fresh requests the winner was {gain} times as fast."
        if search.runner.work.has_known_answers and not any(proof.right):
            caveat = " Neither server met any `expect`, so their answers could not be compared."
            self.report.conclusion += caveat
        return gain.value

    def _gains_elsewhere(self, winner: Values, proof: Result) -> bool:
        """Whether it costs the named work nothing, and wins on that for which it was kept."""
        name = self.search.kept_for
        if not name or not proof.estimate or proof.estimate.speedup < COSTS_NOTHING:
            return False
        test = evidence.gains(other_work.CLEAR_GAIN, errors=evidence.TO_REPORT)
        result = self._compare_on(name, "the proof", winner, test)
        if result.estimate:
            self.report.profiles[name] = result.estimate.speedup
        return bool(result.answer)

    def _adoptable(self, winner: Values) -> Values | None:
        """Of the owner's requests, even an answer lost to other rounding is theirs to give up."""
        search = self.search
        if lost := search.comparer.newly_wrong(search.start, winner):
            note = f"got {lost} answer(s) wrong that the server gets right"
            self.report.conclusion += f" It {note}."
            if search.is_unattended and search.runner.work.name not in PROFILES:
                assert self.report.speedup
                self.report.conclusion += " So nothing was changed."
                self._suggest(winner, self.report.speedup.value, f"it {note}")
                return None
        return winner
