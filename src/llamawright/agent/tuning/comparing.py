"""What two laps over the same requests say about each other."""

from collections.abc import Mapping

from ..measure.work import Timing, Work

Timings = Mapping[str, Timing]
USUAL_LONG_ANSWER = 256
HOPELESS = 0.85


def paired_seconds(work: Work, reference: Timings, other: Timings) -> list[tuple[float, float]]:
    """For each request that both answered, the time that each needs for an answer of the reference's length."""
    lengths = {index: _full_length(work, index, reference[index]) for index in reference if index in other}
    return [(reference[index].seconds_for(n), other[index].seconds_for(n)) for index, n in lengths.items()]


def speedup(work: Work, reference: Timings, other: Timings) -> float | None:
    pairs = paired_seconds(work, reference, other)
    return sum(before for before, _ in pairs) / sum(after for _, after in pairs) if pairs else None


def is_hopeless(work: Work, reference: Timings, so_far: Timings) -> bool:
    return (speedup(work, reference, so_far) or 1) < HOPELESS


def prompt_share(work: Work, timings: Timings) -> float:
    whole = sum(seconds for seconds, _ in paired_seconds(work, timings, timings))
    return sum(each.first for each in timings.values()) / whole


def _full_length(work: Work, index: str, timing: Timing) -> int:
    """Trials cut long answers short, which must not make generation count for less."""
    allowed = work.questions[int(index)].body["max_tokens"]
    return max(timing.tokens, min(int(allowed), USUAL_LONG_ANSWER)) if timing.cut else timing.tokens
