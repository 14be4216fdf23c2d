"""Comparing speeds side by side: interleaved pairs of samples, until the answer is clear."""

import time

from ..measure.client import Client
from ..measure.phases import Phase
from ..measure.ratios import FEWEST_PAIRS
from .sampler import Sampler
from .tally import Floors, Tally


def race(sampler: Sampler, challenger: Client, floors: Floors) -> Tally:
    tally = Tally(floors)
    deadline = time.monotonic() + sampler.host.spec.gate.time_limit
    while phases := tally.undecided():
        fewest = min(tally.count(phase) for phase in phases)
        # A quiet machine that is too slow for the fewest pairs to fit in the limit gets longer.
        had_its_chance = fewest >= FEWEST_PAIRS
        is_disturbed = sampler.discarded > fewest
        if time.monotonic() > deadline and (had_its_chance or is_disturbed):
            break
        sampler.host.reporter.progress(f"comparing speeds: {fewest} pairs")
        for phase in phases:
            _take_pair(sampler, challenger, phase, tally)
    return tally


def _take_pair(sampler: Sampler, challenger: Client, phase: Phase, tally: Tally) -> None:
    # Who goes first alternates, so that a drift in the machine favours neither.
    if tally.count(phase) % 2 == 0:
        of_challenger = sampler.sample_with_a_retry(phase, challenger)
        of_incumbent = sampler.sample_with_a_retry(phase)
    else:
        of_incumbent = sampler.sample_with_a_retry(phase)
        of_challenger = sampler.sample_with_a_retry(phase, challenger)
    if of_challenger and of_incumbent:
        tally.add(phase, of_challenger, of_incumbent)
    else:
        sampler.shorten()
