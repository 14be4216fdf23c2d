"""What a series of paired speed ratios says, with its uncertainty."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

# 99% rather than 95%, because the interval is looked at again after every pair.
Z = statistics.NormalDist().inv_cdf(0.995)
FEWEST_PAIRS = 10


@dataclass(frozen=True)
class Ratio:
    """An estimated ratio of speeds, with its confidence interval."""

    value: float
    low: float
    high: float
    pairs: int

    def meets(self, floor: float) -> bool | None:
        """Whether the ratio is at least `floor`. None while the pairs so far cannot tell."""
        if self.pairs < FEWEST_PAIRS or self.low < floor <= self.high:
            return None
        return self.low >= floor

    def __mul__(self, other: "Ratio") -> "Ratio":
        """Join two gains, of which one was measured on top of the other."""
        low, high = self.low * other.low, self.high * other.high
        return Ratio(self.value * other.value, low, high, min(self.pairs, other.pairs))

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f}, {self.pairs} pairs)"


def estimate(ratios: Sequence[float]) -> Ratio:
    """Estimate the true ratio by Hodges-Lehmann, with Wilcoxon's interval.

    Timings have outliers, which would drag a mean.
    """
    count = len(ratios)
    averages = sorted(math.sqrt(a * b) for a, b in combinations_with_replacement(ratios, 2))
    # The standard deviation of Wilcoxon's signed-rank statistic.
    deviation = math.sqrt(count * (count + 1) * (2 * count + 1) / 24)
    cut = max(0, int(len(averages) / 2 - Z * deviation))
    return Ratio(
        value=statistics.median(averages), low=averages[cut], high=averages[-1 - cut], pairs=count
    )
