"""What two set-ups' answers to one request say about each other."""

import math
from dataclasses import dataclass, replace

from ..measure.work import Question, Timing
from .evidence import Sample

USUAL_LONG_ANSWER = 256  # tokens


@dataclass(frozen=True)
class Pair:
    question: Question
    before: Timing  # the reference's
    after: Timing  # the challenger's

    def sample(self, whole: bool, by_counts: bool) -> Sample:
        """Unless it is `whole`, both times are for an answer of the reference's length."""
        before, after = self.before, self.after
        prompt_gain = math.log(before.first / after.first)
        if whole:
            return Sample(math.log(before.total / after.total), prompt_gain)
        tokens = self._full_length()
        seconds = before.seconds_for(tokens)
        sample = Sample(math.log(seconds / after.seconds_for(tokens)), prompt_gain)
        if not by_counts or min(before.tokens, after.tokens) <= 1:
            return sample
        generating = 1 - before.first / seconds
        # Checking a guess costs something between nothing and a step of its own.
        costs = [_steps(after, guess) / _steps(before, guess) for guess in (0, 1)]
        least, most = sorted(-math.log(1 - generating + generating * cost) for cost in costs)
        return replace(sample, least=least, most=most)

    def _full_length(self) -> int:
        """Trials cut long answers short, which must not make generation count for less."""
        if not self.before.cut:
            return self.before.tokens
        allowed = int(self.question.body["max_tokens"])
        return max(self.before.tokens, min(allowed, USUAL_LONG_ANSWER))


def _steps(timing: Timing, cost_of_a_guess: float) -> float:
    """Return the model's work for each token of the answer, in steps."""
    generated = timing.tokens - 1
    return (max(1, generated - timing.accepted) + cost_of_a_guess * timing.drafted) / generated
