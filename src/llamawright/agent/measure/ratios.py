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
    value: float
    low: float
    high: float
    pairs: int

    def meets(self, floor: float) -> bool | None:
        """None while the interval still straddles the floor."""
        if self.pairs < FEWEST_PAIRS or self.low < floor <= self.high:
            return None
        return self.low >= floor

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f}, {self.pairs} pairs)"


def estimate(ratios: Sequence[float]) -> Ratio:
    """Hodges-Lehmann, with Wilcoxon's interval: timings have outliers, which would drag a mean."""
    count = len(ratios)
    averages = sorted(math.sqrt(a * b) for a, b in combinations_with_replacement(ratios, 2))
    spread = math.sqrt(count * (count + 1) * (2 * count + 1) / 24)
    cut = max(0, int(len(averages) / 2 - Z * spread))
    return Ratio(statistics.median(averages), averages[cut], averages[-1 - cut], count)
