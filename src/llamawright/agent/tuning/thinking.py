"""Whether the workload's answers are as right without thinking, and how much sooner they come."""

from dataclasses import replace

from ..store.records import Row, Values, applied
from . import comparing, proof
from .track import Entry, Track


def measure(track: Track, best: Values, block: list[int], row: Row) -> None:
    """Fill in the row. It is at most a suggestion, since other requests may need the thought."""
    work = replace(track.runner.work, whole_answers=True)
    if not work.has_known_answers:
        row.note = "the workload has no `expect` to tell whether its answers need the thought"
        return
    thinking = Entry("thinking", best, work, block)
    direct = Entry("not thinking", applied(best, row.change), work, block)
    before, after = track.challenge(thinking, track.sound_lap(thinking), direct)
    both = before.timings.keys() & after.timings.keys()
    seconds = [(before.timings[index].total, after.timings[index].total) for index in both]
    row.speedup = comparing.overall(seconds)
    if not row.speedup:
        row.finding = "failed"
        row.note = after.fault or "real traffic overlapped every request"
        return
    answers = comparing.rightness(before.timings, after.timings).values()
    right_before = sum(with_thought for with_thought, _ in answers)
    right_after = sum(without for _, without in answers)
    is_as_right = right_after >= max(1, right_before)
    row.finding = "suggested" if is_as_right and row.speedup >= proof.WORTH_A_RESTART else "no gain"
    row.note = f"{right_after} of {len(answers)} answers right, and {right_before} with thinking"
