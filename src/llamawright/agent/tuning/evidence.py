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
TO_KEEP = 4.0
TO_DROP = 3.0
TO_REPORT = 2.58  # 99%
TO_ALLOW = 1.3
FEWEST_PAIRS = 4
FEWEST_FOR_A_CLEAR_LOSS = 2
BEYOND_LUCK = 0.1  # a smaller gain must show again after a restart
# The least gain that is worth more samples. It grows with each round, so that a noisy machine
# spends its time on the gains that it can tell.
FIRST_MARGIN = 0.07
MARGIN_FOR_A_ROUND = 0.01
LAST_MARGIN = 0.12
NEAR_THING = 0.05  # below a floor; to tell that from the floor itself could take hours
FEWEST_FOR_A_MEDIAN = 3
WIDEST = 3  # standard deviations from it
NOISE_AT_FIRST = 0.1
LEAST_NOISE = 0.01
SHARE_OF_A_START = 0.5  # its variance against a sample's, until rounds have shown it
WEIGHT_OF_A_GUESS = 3  # as that many samples


@dataclass(frozen=True)
class Sample:
    gain: float
    prompt_gain: float  # which varies only with the machine, and not with the answer
    # Where the engine's counts of guesses bound the gain, whatever the clock says.
    least: float = -math.inf
    most: float = math.inf


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float
    freedom: int  # with which the error is known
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
        return self._within_the_counts(self.mean - self._width(errors))

    def high(self, errors: float) -> float:
        return self._within_the_counts(self.mean + self._width(errors))

    def _width(self, errors: float) -> float:
        """Widen it as Student's t does, since the noise itself is only estimated."""
        return errors * (1 + (errors**2 + 1) / (4 * self.freedom)) * self.error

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
    """Test whether the challenger is at least `floor` times as fast. A near thing may pass."""

    def test(estimate: Estimate) -> bool | None:
        if estimate.high(TO_DROP) < math.log(floor):
            return False if estimate.pairs >= FEWEST_FOR_A_CLEAR_LOSS else None
        return True if estimate.low(TO_ALLOW) >= math.log(floor) - NEAR_THING else None

    return test


@dataclass(frozen=True)
class Spread:
    """A sum of squares about a mean, with its degrees of freedom."""

    squares: float = 0.0
    freedom: int = 0

    def __add__(self, other: "Spread") -> "Spread":
        return Spread(self.squares + other.squares, self.freedom + other.freedom)

    def variance(self, guess: float, weight: float = WEIGHT_OF_A_GUESS) -> float:
        return max((self.squares + weight * guess) / (self.freedom + weight), LEAST_NOISE**2)


@dataclass(frozen=True)
class Sums:
    """All that need be kept of a series of values."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    def and_also(self, *values: float) -> "Sums":
        squares = sum(value * value for value in values)
        return Sums(self.count + len(values), self.total + sum(values), self.squares + squares)

    @property
    def mean(self) -> float:
        return self.total / self.count

    @property
    def spread(self) -> Spread:
        return Spread(max(0, self.squares - self.total * self.mean), self.count - 1)

    def bound(self, side: int) -> float:
        """Counts have no noise, but other requests would give others."""
        if self.count < FEWEST_PAIRS or math.isinf(self.total):
            return side * math.inf
        spread = self.spread
        error = math.sqrt(spread.squares / spread.freedom / self.count)
        return self.mean + side * TO_DROP * (1 + 2 / spread.freedom) * error


@dataclass(frozen=True)
class Evidence:
    """One comparison's rounds so far."""

    gains: Sums = Sums()
    prompts: Sums = Sums()
    least: Sums = Sums()
    most: Sums = Sums()
    within_rounds: Spread = Spread()
    means_of_rounds: Sums = Sums()
    sizes_of_rounds: Sums = Sums()

    def with_a_round(self, samples: Sequence[Sample]) -> "Evidence":
        gains = [sample.gain for sample in samples]
        round = Sums().and_also(*gains)
        return Evidence(
            self.gains.and_also(*gains),
            self.prompts.and_also(*(sample.prompt_gain for sample in samples)),
            self.least.and_also(*(sample.least for sample in samples)),
            self.most.and_also(*(sample.most for sample in samples)),
            self.within_rounds + round.spread,
            self.means_of_rounds.and_also(round.mean),
            self.sizes_of_rounds.and_also(len(samples)),
        )


@dataclass(frozen=True)
class Noise:
    """What earlier comparisons have shown of this machine."""

    of_gains: Spread = Spread()
    of_prompts: Spread = Spread()
    of_starts: Spread = Spread()

    def after(self, evidence: Evidence) -> "Noise":
        noise = Noise(
            self.of_gains + evidence.gains.spread, self.of_prompts + evidence.prompts.spread
        )
        between = evidence.means_of_rounds.spread
        by_chance = evidence.within_rounds.variance(noise._usual) / evidence.sizes_of_rounds.mean
        beyond_chance = Spread(between.squares - by_chance * between.freedom, between.freedom)
        return replace(noise, of_starts=self.of_starts + beyond_chance)

    def estimate(self, evidence: Evidence) -> Estimate:
        noise = self.after(evidence)
        count = evidence.gains.count
        of_a_sample = evidence.within_rounds.variance(noise._usual)
        of_a_start = noise.of_starts.variance(noise._usual * SHARE_OF_A_START)
        variance = of_a_sample / count + of_a_start * evidence.sizes_of_rounds.squares / count**2
        return Estimate(
            evidence.gains.mean,
            math.sqrt(variance),
            noise.of_starts.freedom
            + WEIGHT_OF_A_GUESS
            + count // evidence.means_of_rounds.count // 2,
            count,
            evidence.means_of_rounds.count,
            evidence.least.bound(-1),
            evidence.most.bound(+1),
        )

    def without_stalls(self, samples: Sequence[Sample]) -> list[Sample]:
        """Pull a round's outliers in. One stall would otherwise widen every later interval."""
        if len(samples) < FEWEST_FOR_A_MEDIAN:
            return list(samples)
        reach = WIDEST * math.sqrt(self._usual)

        def pulled_in(values: list[float]) -> list[float]:
            middle = statistics.median(values)
            return [min(max(value, middle - reach), middle + reach) for value in values]

        gains = pulled_in([sample.gain for sample in samples])
        prompts = pulled_in([sample.prompt_gain for sample in samples])
        return [
            replace(sample, gain=gain, prompt_gain=prompt_gain)
            for sample, gain, prompt_gain in zip(samples, gains, prompts, strict=True)
        ]

    @property
    def _usual(self) -> float:
        spreads = (self.of_gains, self.of_prompts)
        return min(spread.variance(NOISE_AT_FIRST**2, weight=1) for spread in spreads)
