"""What two trial runs over the same requests say about each other."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..measure.work import Timing, Work

Timings = Mapping[str, Timing]  # by the index of the question
USUAL_LONG_ANSWER = 256  # tokens
HOPELESS = 0.85  # a speedup below this is not worth the rest of the trial run


def paired_seconds(work: Work, reference: Timings, other: Timings) -> list[tuple[float, float]]:
    """Pair the two trial runs' seconds for each request that both answered.

    Both times are for an answer of the reference's length.
    """
    pairs = []
    for index, timing in reference.items():
        if index in other:
            tokens = _full_length(work, index, timing)
            pairs.append((timing.seconds_for(tokens), other[index].seconds_for(tokens)))
    return pairs


def speedup(work: Work, reference: Timings, other: Timings) -> float | None:
    """Return how many times as fast `other` is, or None if the trial runs share no request."""
    return overall(paired_seconds(work, reference, other))


def overall(pairs: Sequence[tuple[float, float]]) -> float | None:
    if not pairs:
        return None
    return sum(before for before, _ in pairs) / sum(after for _, after in pairs)


def is_hopeless(work: Work, reference: Timings, so_far: Timings) -> bool:
    """Whether an unfinished trial run is already too slow to go on with."""
    return (speedup(work, reference, so_far) or 1) < HOPELESS


def with_the_prompts_of(reference: Timings, other: Timings) -> dict[str, Timing]:
    """Give each answer the reference's wait for its first token, which a cache has hidden."""
    return {
        index: replace(
            timing,
            first=reference[index].first,
            total=reference[index].first + timing.total - timing.first,
        )
        for index, timing in other.items()
    }


def prompt_share(work: Work, timings: Timings) -> float:
    """Return the share of a trial run's time that goes on waiting for first tokens."""
    whole = sum(seconds for seconds, _ in paired_seconds(work, timings, timings))
    return sum(timing.first for timing in timings.values()) / whole


def rightness(reference: Timings, other: Timings) -> dict[str, tuple[bool, bool]]:
    """Pair whether the two trial runs were right, for each request that both answered."""
    both = reference.keys() & other.keys()
    return {index: (bool(reference[index].right), bool(other[index].right)) for index in both}


def _full_length(work: Work, index: str, timing: Timing) -> int:
    """Estimate the tokens that an answer would have had if it had not been cut.

    Trials cut long answers short, which must not make generation count for less.
    """
    allowed = work.questions[int(index)].body["max_tokens"]
    if not timing.cut:
        return timing.tokens
    return max(timing.tokens, min(int(allowed), USUAL_LONG_ANSWER))
