"""Which of a workload's requests serve which purpose, and what one round asks."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import cycle, islice

from ..measure.work import Timing, Work
from ..store.records import Values

FEWEST_TO_SPARE_SOME = 16
MOST_TO_TEACH_WITH = 16
BATCHES_IN_A_ROUND = 4
BATCHES_AFTER_LESSONS = 10  # more, since the lessons were dear
# A suffix tree has learnt the form of the answers by then. Long prompts end the lessons sooner.
TOKENS_TO_LEARN_FROM = 140
MOST_TOKENS_TO_READ = 2000

REFERENCE, CHALLENGER = 0, 1
Batch = tuple[int, ...]  # the indexes of requests that are sent together


@dataclass(frozen=True)
class Parts:
    """No request serves two purposes."""

    searched: range
    fresh: range  # for the proof
    teaching: range  # their answers fill the suffix tree or make the corpus

    @staticmethod
    def of(work: Work) -> "Parts":
        requests = len(work.questions)
        spared = min(requests // 4, MOST_TO_TEACH_WITH) if requests >= FEWEST_TO_SPARE_SOME else 0
        timed = requests - spared
        return Parts(range(timed // 2), range(timed // 2, timed), range(timed, requests))


@dataclass(frozen=True)
class Round:
    """Two set-ups are started, and answer the same requests. Neither is asked one twice."""

    label: str
    number: int
    sides: tuple[Values, Values]  # the reference and the challenger
    work: Work
    lessons: tuple[Batch, ...]  # these bring a server to the state in which it would serve
    timed: tuple[Batch, ...]
    teaches_the_reference: bool = True  # or else the first lesson is enough for it

    def is_needed(self, side: int, batch: Batch, so_far: Mapping[str, Timing]) -> bool:
        if side == REFERENCE and not self.teaches_the_reference:
            return batch not in self.lessons[1:]
        written = sum(timing.tokens for timing in so_far.values())
        read = sum(timing.prompt_tokens for timing in so_far.values())
        has_learnt = written >= TOKENS_TO_LEARN_FROM or read >= MOST_TOKENS_TO_READ
        return batch not in self.lessons or not has_learnt


def batches_for(
    work: Work, indexes: range, number: int, teaches: bool
) -> tuple[tuple[Batch, ...], tuple[Batch, ...]]:
    """Return a round's lessons, and what it times. With nothing to teach, one lesson warms up.

    They are neighbours in the file, so that they share what they would share in service.
    """
    size = work.at_once
    lessons = _batches(list(Parts.of(work).teaching), size)[: None if teaches else 1]
    at_hand = len(indexes) - (not lessons)
    most = BATCHES_AFTER_LESSONS if len(lessons) > 1 else BATCHES_IN_A_ROUND
    count = min(max(1, min(most, at_hand // size)) * size, at_hand)
    *timed, spare = islice(cycle(indexes), number * count, (number + 1) * count + 1)
    return lessons or ((spare,) * size,), _batches(timed, min(size, count))


def _batches(indexes: list[int], size: int) -> tuple[Batch, ...]:
    return tuple(zip(*[iter(indexes)] * size, strict=False))
