"""Speeds in pairs, a challenger's and the incumbent's, and what they decide."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..measure import ratios
from ..measure.phases import Phase
from ..measure.ratios import Ratio

Floors = Mapping[Phase, float]  # the share of the incumbent's speed that each phase must reach


class Pair(NamedTuple):
    challenger: float
    incumbent: float


@dataclass
class Tally:
    floors: Floors
    pairs: dict[Phase, list[Pair]] = field(default_factory=dict)

    def add(self, phase: Phase, challenger: float, incumbent: float) -> None:
        self.pairs.setdefault(phase, []).append(Pair(challenger, incumbent))

    def count(self, phase: Phase) -> int:
        return len(self.pairs.get(phase, ()))

    def ratio(self, phase: Phase) -> Ratio:
        return ratios.estimate([pair.challenger / pair.incumbent for pair in self.pairs[phase]])

    def meets(self, phase: Phase) -> bool | None:
        """Whether the challenger reaches the floor; None while that is not clear."""
        if phase not in self.pairs:
            return None
        return self.ratio(phase).meets(self.floors[phase])

    def lost(self) -> list[Phase]:
        return [phase for phase in self.floors if self.meets(phase) is False]

    def undecided(self) -> list[Phase]:
        """List the phases that need more pairs. None does once one is lost."""
        if self.lost():
            return []
        return [phase for phase in self.floors if self.meets(phase) is None]

    def challenger_speeds(self) -> dict[Phase, float]:
        return {
            phase: statistics.median(pair.challenger for pair in pairs)
            for phase, pairs in self.pairs.items()
        }

    def incumbent_speeds(self) -> dict[Phase, float]:
        return {
            phase: statistics.median(pair.incumbent for pair in pairs)
            for phase, pairs in self.pairs.items()
        }
