"""What paired samples prove about a gain, on a machine whose noise is learnt as they come.

A gain is the logarithm of how many times as fast the challenger is. Samples come in rounds, and
each round starts both servers anew. A start has luck of its own, such as where its memory lies,
which more samples in the same round do not average out.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ..measure.ratios import Ratio

# In standard errors. They are wide, because the evidence is looked at after every sample, and a
# search has dozens of levers that do nothing. tests/speed holds them to their error rates.
TO_KEEP = 3.5
TO_DROP = 2.8
TO_REPORT = 2.58  # 99%
TO_ALLOW = 1.7
FEWEST_PAIRS = 4
FEWEST_FOR_A_CLEAR_LOSS = 2
BEYOND_LUCK = 0.1  # a smaller gain must show again after a restart
# The least gain that is worth more samples. It grows with each round, so that a noisy machine
# spends its time on the gains that it can tell.
FIRST_MARGIN = 0.06
MARGIN_FOR_A_ROUND = 0.005
LAST_MARGIN = 0.125
NOISE_AT_FIRST = 0.1
LEAST_NOISE = 0.01
WEIGHT_OF_A_GUESS = 3  # as that many samples


@dataclass(frozen=True)
class Sample:
    gain: float
    prompt_gain: float  # which varies only with the machine, and not with the answer
    # Where the engine's counts of guesses bound the gain, whatever the clock says.
    least: float = -math.inf
    most: float = math.inf


Rounds = Sequence[Sequence[Sample]]


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float
    pairs: int
    rounds: int
    least: float = -math.inf
    most: float = math.inf

    @property
    def gain(self) -> float:
        return self._within_the_counts(self.mean)

    @property
    def speedup(self) -> float:
        return math.exp(self.gain)

    @property
    def ratio(self) -> Ratio:
        low, high = math.exp(self.low(TO_REPORT)), math.exp(self.high(TO_REPORT))
        return Ratio(self.speedup, low, high, self.pairs)

    @property
    def is_a_clear_loss(self) -> bool:
        return self.pairs >= FEWEST_FOR_A_CLEAR_LOSS and self.high(TO_DROP) < 0

    def low(self, errors: float) -> float:
        return self._within_the_counts(self.mean - errors * self.error)

    def high(self, errors: float) -> float:
        return self._within_the_counts(self.mean + errors * self.error)

    def _within_the_counts(self, gain: float) -> float:
        return min(max(gain, self.least), self.most)


Test = Callable[[Estimate], bool | None]  # None while the samples so far cannot tell


def gains(worth: float, fewest: int = FEWEST_PAIRS, errors: float = TO_KEEP) -> Test:
    """Test whether the challenger is faster, and seems at least `worth` times as fast."""

    def test(estimate: Estimate) -> bool | None:
        if estimate.is_a_clear_loss:
            return False
        if estimate.pairs < fewest:
            return None
        needed = 0 if estimate.rounds > 1 or estimate.least > 0 else BEYOND_LUCK
        if estimate.low(errors) > needed and estimate.speedup >= worth:
            return True
        margin = min(FIRST_MARGIN + MARGIN_FOR_A_ROUND * (estimate.rounds - 1), LAST_MARGIN)
        return False if estimate.high(TO_DROP) < max(margin, math.log(worth)) else None

    return test


def keeps(floor: float) -> Test:
    """Test whether the challenger is at least `floor` times as fast."""

    def test(estimate: Estimate) -> bool | None:
        if estimate.low(TO_ALLOW) >= math.log(floor):
            return True
        has_lost = estimate.high(TO_DROP) < math.log(floor)
        return False if has_lost and estimate.pairs >= FEWEST_FOR_A_CLEAR_LOSS else None

    return test


@dataclass(frozen=True)
class Spread:
    """A sum of squares, with its degrees of freedom."""

    squares: float = 0.0
    freedom: int = 0

    @staticmethod
    def of(values: Sequence[float]) -> "Spread":
        mean = statistics.fmean(values)
        return Spread(sum((value - mean) ** 2 for value in values), len(values) - 1)

    def __add__(self, other: "Spread") -> "Spread":
        return Spread(self.squares + other.squares, self.freedom + other.freedom)

    def variance(self, guess: float, weight: float = WEIGHT_OF_A_GUESS) -> float:
        return max((self.squares + weight * guess) / (self.freedom + weight), LEAST_NOISE**2)


@dataclass(frozen=True)
class Noise:
    """What earlier comparisons have shown of this machine."""

    of_gains: Spread = Spread()
    of_prompts: Spread = Spread()
    of_starts: Spread = Spread()

    def after(self, rounds: Rounds) -> "Noise":
        samples = [sample for one in rounds for sample in one]
        noise = replace(
            self,
            of_gains=self.of_gains + Spread.of([sample.gain for sample in samples]),
            of_prompts=self.of_prompts + Spread.of([sample.prompt_gain for sample in samples]),
        )
        between = Spread.of([statistics.fmean(sample.gain for sample in one) for one in rounds])
        by_chance = noise._of_a_sample(rounds) * statistics.fmean(1 / len(one) for one in rounds)
        beyond_chance = Spread(between.squares - by_chance * between.freedom, between.freedom)
        return replace(noise, of_starts=self.of_starts + beyond_chance)

    def estimate(self, rounds: Rounds) -> Estimate:
        """Each round must have a sample."""
        noise = self.after(rounds)
        samples = [sample for one in rounds for sample in one]
        count = len(samples)
        of_a_start = noise.of_starts.variance(noise._usual / 2)
        share_of_a_start = sum((len(one) / count) ** 2 for one in rounds)
        error = math.sqrt(noise._of_a_sample(rounds) / count + of_a_start * share_of_a_start)
        error *= 1 + 1 / (noise.of_gains.freedom + 1)  # since the noise itself is only estimated
        return Estimate(
            statistics.fmean(sample.gain for sample in samples),
            error,
            count,
            len(rounds),
            least=-_at_most([-sample.least for sample in samples]),
            most=_at_most([sample.most for sample in samples]),
        )

    @property
    def _usual(self) -> float:
        spreads = (self.of_gains, self.of_prompts)
        return min(spread.variance(NOISE_AT_FIRST**2, weight=1) for spread in spreads)

    def _of_a_sample(self, rounds: Rounds) -> float:
        within = (Spread.of([sample.gain for sample in one]) for one in rounds)
        return sum(within, Spread()).variance(self._usual)


def _at_most(bounds: Sequence[float]) -> float:
    """Counts have no noise, but other requests would give others."""
    if len(bounds) < FEWEST_PAIRS or math.inf in bounds:
        return math.inf
    spread = Spread.of(bounds)
    error = math.sqrt(spread.squares / spread.freedom / len(bounds))
    return statistics.fmean(bounds) + TO_DROP * (1 + 2 / spread.freedom) * error
