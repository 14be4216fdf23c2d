"""Other files of the served model, each timed and judged on the owner's work."""

import statistics
from contextlib import suppress
from dataclasses import replace

from ..errors import Failure
from ..measure import ratios
from ..measure.work import FEWEST_BATCHES, Work
from ..store.records import Quantisation, Values
from .comparing import Pair
from .comparison import Comparer, Comparison, Result, TrialRunner
from .parts import Parts
from .search import WORTH_A_RESTART

REQUESTS = 16
MOST_DIVERGENCE = 0.1  # nats, in a file that is recommended


def for_comparing(work: Work) -> Work:
    """Ask greedily, so that a different answer is the file's doing."""
    greedy = tuple(question.asked_with(temperature=0) for question in work.questions)
    return replace(work, questions=greedy, whole_answers=work.has_known_answers)


def measure(runner: TrialRunner, tuned: Values, files: list[Quantisation]) -> str | None:
    """Fill in each file's figures, and name the one to recommend. The first is the one served."""
    served, *others = files
    comparer = Comparer(runner)
    sound = []
    for file in others:
        result = Result() if file.note else _race(comparer, tuned, file)
        if result.estimate is None:
            file.note = result.failure.fault if result.failure else file.note
            continue
        pairs = list(result.pairs.values())
        _count_answers(served, [replace(pair, after=pair.before) for pair in pairs])
        _count_answers(file, pairs)
        file.speedup = result.estimate.ratio
        with suppress(Failure):  # it is then not recommended
            file.divergence = runner.divergence(tuned, tuned | file.values)
        if _keeps_the_quality(file, result) and _is_faster(file.speedup):
            sound.append((file.speedup.value, file.name))
    return max(sound)[1] if sound else None


def _race(comparer: Comparer, tuned: Values, file: Quantisation) -> Result:
    work = comparer.runner.work
    requests = range(Parts.of(work).teaching.start)
    enough = max(FEWEST_BATCHES, min(REQUESTS, len(requests)) // work.at_once)
    comparison = Comparison(file.name, tuned, tuned | file.values, work, requests)
    return comparer.compare(comparison, lambda estimate: estimate.pairs >= enough or None)


def _count_answers(file: Quantisation, pairs: list[Pair]) -> None:
    file.asked = len(pairs)
    file.checked = sum(pair.after.right is not None for pair in pairs)
    file.right = sum(bool(pair.after.right) for pair in pairs)
    file.same = sum(pair.after.digest == pair.before.digest for pair in pairs)
    file.answer_tokens = statistics.mean(pair.after.tokens for pair in pairs)


def _keeps_the_quality(file: Quantisation, result: Result) -> bool:
    before, after = result.right
    return file.divergence is not None and file.divergence <= MOST_DIVERGENCE and after >= before


def _is_faster(speedup: ratios.Ratio) -> bool:
    return speedup.low > 1 and speedup.value >= WORTH_A_RESTART
