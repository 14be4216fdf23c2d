"""Whether the search's winner beats the incumbent, on requests that the search never saw."""

from dataclasses import dataclass, field

from ..errors import Inconclusive
from ..measure import ratios
from ..measure.ratios import Ratio
from ..measure.work import Work
from ..store.records import TrialRun
from . import comparing

ROUNDS = 3
# Below ten pairs the interval is their whole range, so one unlucky request would sink any gain.
MOST_ROUNDS = 6
WORTH_A_RESTART = 1.05


@dataclass
class Proof:
    """The rounds so far. The winner must take every one."""

    work: Work
    rounds: int = 0
    lost_a_round: bool = False
    _gains: list[float] = field(default_factory=list)
    # Whether the incumbent and the winner were right. By request, since they can come round again.
    _rightness: dict[str, tuple[bool, bool]] = field(default_factory=dict)

    @property
    def is_over(self) -> bool:
        if self.lost_a_round or self.rounds == MOST_ROUNDS:
            return True
        if self.rounds < ROUNDS:
            return False
        is_promising = self.gain.low <= 1 and self.gain.value >= WORTH_A_RESTART
        return not is_promising

    @property
    def gain(self) -> Ratio:
        return ratios.estimate(self._gains)

    @property
    def caveat(self) -> str:
        """Say so if the requests expect an answer that neither server ever gave."""
        if not self.work.has_known_answers or any(any(pair) for pair in self._rightness.values()):
            return ""
        return " Neither server met any `expect`, so their answers could not be compared."

    def add_round(self, incumbent: TrialRun, winner: TrialRun) -> None:
        before = incumbent.timings
        after = winner.timings
        pairs = comparing.paired_seconds(self.work, before, after)
        if not pairs:
            raise Inconclusive(winner.fault or "Real traffic left no quiet time for the proof.")
        self.rounds += 1
        # Requests that are sent together share their time, so they are one sample.
        self._gains += [old / new for old, new in pairs[:: self.work.at_once]]
        self._rightness |= comparing.rightness(before, after)
        seconds_saved = sum(old - new for old, new in pairs)
        self.lost_a_round = seconds_saved <= 0

    def objection(self) -> str | None:
        """Say why the winner should not serve, if there is a reason."""
        gain = self.gain
        if gain.low <= 1 or gain.value < WORTH_A_RESTART:
            return f"No real difference: on fresh requests the best find was {gain} times as fast."
        if self.lost_a_round:
            return f"No real difference: on fresh requests the best find lost round {self.rounds}."
        answers = list(self._rightness.values())
        more_wrong = sum(before - after for before, after in answers)
        if more_wrong > max(1, len(answers) // 8):  # other rounding can tip an answer
            return (
                f"The winner was faster, but got {more_wrong} more of {len(answers)} answers wrong."
            )
        return None
