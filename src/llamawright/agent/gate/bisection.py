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


@dataclass
class Bisection:
    server: str
    good: str
    symptom: Symptom = "none"
    culprits: list[Commit] = field(default_factory=list)  # several, where those around the first could not be judged
    probes: list[Probe] = field(default_factory=list)
    report: str = ""


def narrow(commits: list[Commit], symptom: Symptom, judge: Callable[[Commit], Symptom]) -> list[Commit]:
    """The last of `commits` has the symptom, and the one before the first does not."""
    low, high, skipped = -1, len(commits) - 1, set[int]()
    while untried := [index for index in range(low + 1, high) if index not in skipped]:
        # Commits that do not build come in runs, so a skipped one ends a stretch like any other bound.
        bounds = sorted({low, high, *(index for index in skipped if low < index < high)})
        index = max(untried, key=lambda each: min(abs(each - bound) for bound in bounds))
        found = judge(commits[index])
        if found == symptom:
            high = index
        elif found in STAGES[STAGES.index(symptom) :]:
            low = index
        else:
            skipped.add(index)
    return commits[low + 1 : high + 1]
