"""Narrowing a range of commits down to the one that brought a fault. Nothing here does I/O."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from ..builds.git import Commit

Symptom = Literal["does not build", "does not run", "wrong", "slow", "none", "undecided"]
# The gate's order. A commit that fails at one stage says nothing about the later ones.
STAGES: tuple[Symptom, ...] = ("does not build", "does not run", "wrong", "slow", "none")


@dataclass(frozen=True)
class Probe:
    commit: Commit
    symptom: Symptom
    cause: str = ""
    shareable_cause: str = ""  # without the user's own checks


@dataclass
class Bisection:
    server: str
    good: str
    symptom: Symptom = "none"
    # There are several where the commits around the first bad one could not be judged.
    culprits: list[Commit] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)
    report: str = ""


def narrow(
    commits: list[Commit], symptom: Symptom, judge: Callable[[Commit], Symptom]
) -> list[Commit]:
    """Return the commits that may be the first with the symptom.

    The last of `commits` has it, and the one before the first does not.
    """
    later_stages = STAGES[STAGES.index(symptom) + 1 :]
    good = -1
    bad = len(commits) - 1
    skipped: set[int] = set()
    while (index := _next_to_try(good, bad, skipped)) is not None:
        found = judge(commits[index])
        if found == symptom:
            bad = index
        elif found in later_stages:
            good = index
        else:
            skipped.add(index)
    return commits[good + 1 : bad + 1]


def _next_to_try(good: int, bad: int, skipped: set[int]) -> int | None:
    """Choose the commit furthest from any that was tried, since broken ones come in runs."""
    between = range(good + 1, bad)
    tried = {good, bad} | skipped.intersection(between)

    def distance_from_the_tried(index: int) -> int:
        return min(abs(index - other) for other in tried)

    untried = [index for index in between if index not in tried]
    return max(untried, key=distance_from_the_tried, default=None)
