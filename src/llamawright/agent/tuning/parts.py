"""Which of a workload's requests serve which purpose. None serves two."""

from dataclasses import dataclass
from itertools import cycle, islice

from ..measure.work import Work

FEWEST_TO_SPARE_SOME = 16
MOST_TO_TEACH_WITH = 16


@dataclass(frozen=True)
class Parts:
    searched: range
    fresh: range  # for the proof
    teaching: range  # their answers make the corpus, so they are never timed

    @staticmethod
    def of(work: Work) -> "Parts":
        requests = len(work.questions)
        spared = min(requests // 4, MOST_TO_TEACH_WITH) if requests >= FEWEST_TO_SPARE_SOME else 0
        timed = requests - spared
        return Parts(range(timed // 2), range(timed // 2, timed), range(timed, requests))


def block(indexes: range, number: int, size: int, at_once: int = 1) -> list[int]:
    """Pick one request to warm a server with, and about `size` to time it on.

    They are neighbours in the file, so that they share what they would share in service.
    """
    batches = min(size, len(indexes) - 1) // at_once
    timed = min(max(1, batches) * at_once, len(indexes) - 1)
    first = number * max(1, timed)
    return list(islice(cycle(indexes), first, first + 1 + timed))
