"""Other files of the served model, each timed and judged on the owner's work."""

import statistics
from contextlib import suppress
from dataclasses import replace

from ..errors import Failure
from ..measure import ratios
from ..measure.work import Timing, Work
from ..store.records import Quantisation, Values
from . import comparing, parts, proof
from .comparison import Comparison, Entry, TrialRunner

ROUNDS = 2
REQUESTS_IN_A_TRIAL_RUN = 8
MOST_DIVERGENCE = 0.1  # nats, in a file that is recommended

Timings = dict[str, Timing]


def for_comparing(work: Work) -> Work:
    """Ask greedily, so that a different answer is the file's doing."""
    greedy = tuple(question.asked_with(temperature=0) for question in work.questions)
    return replace(work, questions=greedy, whole_answers=work.has_known_answers)


def measure(runner: TrialRunner, tuned: Values, files: list[Quantisation]) -> str | None:
    """Fill in each file's figures, and name the one to recommend. The first is the one served."""
    served, *others = files
    timings = _race(runner, tuned, files)
    reference = timings[served.name]
    _count_answers(served, reference, reference)
    sound = []
    for file in others:
        if file.note:
            continue
        own = timings[file.name]
        pairs = comparing.paired_seconds(runner.work, reference, own)[:: runner.work.at_once]
        file.speedup = ratios.estimate([before / after for before, after in pairs])
        _count_answers(file, own, reference)
        with suppress(Failure):  # it is then not recommended
            file.divergence = runner.divergence(tuned, tuned | file.values)
        if _keeps_the_quality(file, own, reference) and _is_faster(file.speedup):
            sound.append((file.speedup.value, file.name))
    return max(sound)[1] if sound else None


def _race(runner: TrialRunner, tuned: Values, files: list[Quantisation]) -> dict[str, Timings]:
    """Give every file the same requests. The order is reversed each round, to cancel drift."""
    work = runner.work
    comparison = Comparison(runner)
    untaught = range(parts.Parts.of(work).teaching.start)
    timings: dict[str, Timings] = {file.name: {} for file in files}
    for number in range(ROUNDS):
        block = parts.block(untaught, number, REQUESTS_IN_A_TRIAL_RUN, work.at_once)
        for file in reversed(files) if number % 2 else files:
            entry = Entry(f"{file.name}, round {number + 1}", tuned | file.values, work, block)
            if file is files[0]:
                timings[file.name] |= comparison.sound_trial_run(entry).timings
            elif not file.note:
                trial_run = comparison.trial_run(entry)
                timings[file.name] |= trial_run.timings
                file.note = trial_run.fault
    for file in files:
        if not file.note and timings[file.name].keys().isdisjoint(timings[files[0].name]):
            file.note = "real traffic overlapped every request"
    return timings


def _count_answers(file: Quantisation, own: Timings, reference: Timings) -> None:
    both = own.keys() & reference.keys()
    file.asked = len(both)
    file.checked = sum(own[index].right is not None for index in both)
    file.right = sum(bool(own[index].right) for index in both)
    file.same = sum(own[index].digest == reference[index].digest for index in both)
    file.answer_tokens = statistics.mean(own[index].tokens for index in both)


def _keeps_the_quality(file: Quantisation, own: Timings, reference: Timings) -> bool:
    if file.divergence is None or file.divergence > MOST_DIVERGENCE:
        return False
    answers = comparing.rightness(reference, own).values()
    return sum(after - before for before, after in answers) >= 0


def _is_faster(speedup: ratios.Ratio) -> bool:
    return speedup.low > 1 and speedup.value >= proof.WORTH_A_RESTART
