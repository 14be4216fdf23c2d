"""What a winner does to the built-in workloads that it was not tuned for."""

from dataclasses import dataclass

from ..errors import Inconclusive
from ..measure.profiles import profile
from ..measure.work import Work
from ..store.records import Values
from . import comparing
from .situation import Situation
from .track import Entry, Track

MOST_ROUNDS = 5
# On a shared machine one round can be a fifth out, so several in a row must agree.
ROUNDS_TO_PASS = 2
ROUNDS_TO_FAIL = 3
BEYOND_DOUBT = 1.5  # times the floor, or a share of it


@dataclass(frozen=True)
class Sample:
    requests: int  # in a lap
    context: int  # that each needs
    prompt_share: float  # roughly, of its time


SAMPLES = {
    "parsing": Sample(requests=3, context=256, prompt_share=0.2),
    "chat": Sample(requests=2, context=512, prompt_share=0.05),
    "long-context": Sample(requests=1, context=2560, prompt_share=0.8),
}


def speedup_on(
    name: str, track: Track, incumbent: Values, winner: Values, floor: float
) -> float | None:
    """Return how many times as fast the winner is there. None if the requests are too long."""
    sample = SAMPLES[name]
    if _context_of(track.runner.situation(incumbent)) < sample.context:
        return None
    warm_up = profile("parsing").questions[-1]  # a long one would double the lap
    work = Work(name, (warm_up, *profile(name).questions))
    pairs = []
    against_the_floor: list[float] = []
    for number in range(MOST_ROUNDS):
        first = 1 + number * sample.requests
        block = [0, *range(first, first + sample.requests)]
        before, after = track.round(
            number,
            Entry(f"{name} {number + 1}: the incumbent", incumbent, work, block),
            Entry(f"{name} {number + 1}: the winner", winner, work, block),
        )
        pairs += comparing.paired_seconds(work, before.timings, after.timings)
        if speedup := comparing.speedup(work, before.timings, after.timings):
            against_the_floor.append(speedup / floor)
        if _is_settled(against_the_floor):
            break
    if not pairs:
        raise Inconclusive(f"Real traffic left no quiet time to measure `{name}` in.")
    return comparing.overall(pairs)


def _is_settled(rounds: list[float]) -> bool:
    if rounds and (min(rounds) >= BEYOND_DOUBT or max(rounds) <= 1 / BEYOND_DOUBT):
        return True
    has_passed = len(rounds) >= ROUNDS_TO_PASS and min(rounds) >= 1
    return has_passed or (len(rounds) >= ROUNDS_TO_FAIL and max(rounds) < 1)


def _context_of(now: Situation) -> int:
    """Return the tokens that one request may have."""
    context = now.settings.context or now.shape.trained_context
    is_divided = now.is_ik or not now.settings.unified_kv
    return context // (now.settings.parallel or 1) if is_divided else context
