"""The gate's decisions, on seeded noise that is worse than a busy two-core machine's."""

import random

import pytest

from llamawright.agent.gate.race import Tally


def verdict(true_ratio, chance, most_pairs=120):
    def noisy(speed):
        return speed * chance.lognormvariate(0, 0.07) * (0.5 if chance.random() < 0.05 else 1)

    tally = Tally({"generation": 0.9})
    while tally.undecided() and len(tally.pairs.get("generation", ())) < most_pairs:
        tally.add("generation", noisy(true_ratio), noisy(1))
    return tally.meets("generation")


@pytest.mark.parametrize(("true_ratio", "expected"), [(1.0, True), (1.3, True), (0.8, False)])
def test_clear_cases_are_decided_rightly(true_ratio, expected):
    chance = random.Random(3)
    assert [verdict(true_ratio, chance) for _ in range(100)] == [expected] * 100


def test_a_build_at_the_tolerance_is_mostly_left_undecided():
    chance = random.Random(3)
    assert [verdict(0.9, chance, most_pairs=40) for _ in range(50)].count(None) >= 40


def test_one_phase_cannot_make_up_for_the_other():
    tally = Tally({"prompt": 0.9, "generation": 0.9})
    for _ in range(10):
        tally.add("prompt", 200, 100)
        tally.add("generation", 8, 10)
    assert tally.lost() == ["generation"]
