"""From a chat request, as a client wrote it, to a question that can be timed."""

import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

LONGEST_ANSWER = 96  # tokens, in a trial; a longer one tells little more
FEWEST_BATCHES = 4  # of requests that arrive together, to tune with
STICKY_KEYS = ("ignore_eos", "logit_bias")  # ik_llama.cpp's slot keeps them for later clients
OUR_KEYS = ("model", "stream", "stream_options", "n", "id_slot", "expect", "prompt")
LENGTH_KEYS = ("max_tokens", "max_completion_tokens", "n_predict")
DROPPED_KEYS = (*STICKY_KEYS, *OUR_KEYS, *LENGTH_KEYS)
USUAL_LENGTH = 1024


@dataclass(frozen=True)
class Timing:
    first: float  # seconds to the first token
    total: float
    prompt_tokens: int  # without any that the server says were cached; 0 if it does not count
    tokens: int
    right: bool | None = None  # where the request says what to expect
    cut: bool = False  # it ended at the limit of tokens
    streamed: bool = True  # false if it came in one piece, which hides the speed of generation
    thought: bool = False  # the model thought before it answered
    counts_cached: bool = True  # false if the server does not say how much of a prompt was cached
    digest: str = ""  # of the answer, so that two can be compared and neither kept
    drafted: int = 0  # tokens that speculation guessed
    accepted: int = 0  # of those

    @property
    def generation_speed(self) -> float:
        """Tokens a second after the first, or 0 if that cannot be told."""
        if not self.streamed or self.tokens <= 1:
            return 0
        return (self.tokens - 1) / (self.total - self.first)

    def seconds_for(self, tokens: int) -> float:
        """Estimate the time for an answer of that length, so no server gains by saying less."""
        if not self.generation_speed:
            return self.total
        return self.first + (tokens - 1) / self.generation_speed


def shared_out(together: Sequence[Timing]) -> list[Timing]:
    """Give each of the requests that were sent at once an equal share of the time for them all.

    Their own times would only tell which of them happened to be served first.
    """
    count = len(together)
    if count == 1:
        return list(together)
    first = min(timing.first for timing in together) / count
    total = max(timing.total for timing in together) / count
    tokens = round(statistics.mean(timing.tokens for timing in together))
    return [replace(timing, first=first, total=total, tokens=tokens) for timing in together]


@dataclass(frozen=True)
class Question:
    body: dict[str, Any]  # a chat completion request
    expect: str | None = None
    line: int = 0

    def asked_with(self, **changes: Any) -> "Question":
        return replace(self, body=self.body | changes)

    @property
    def text(self) -> str:
        return "\n".join(str(message.get("content") or "") for message in self.body["messages"])

    def is_answered_by(self, text: str) -> bool | None:
        """Whether the text holds what is expected. None if nothing is."""
        if self.expect is None:
            return None
        return bool(re.search(self.expect, text, re.IGNORECASE | re.DOTALL))


@dataclass(frozen=True)
class Work:
    name: str
    questions: tuple[Question, ...]
    at_once: int = 1  # how many requests arrive together
    whole_answers: bool = False  # or else a trial cuts long ones short

    @property
    def has_known_answers(self) -> bool:
        return any(question.expect for question in self.questions)

    def shortened(self, question: Question) -> Question:
        """Make it a trial's request. It keeps its temperature, on which speculation depends."""
        allowed = question.body["max_tokens"]
        longest = allowed if self.whole_answers else min(allowed, LONGEST_ANSWER)
        return question.asked_with(max_tokens=longest, seed=1)


def question_of(request: dict[str, Any], line: int = 0) -> Question:
    body = {key: value for key, value in request.items() if key not in DROPPED_KEYS}
    body["max_tokens"] = _answer_length(request)
    return Question(body, expect=request.get("expect"), line=line)


def fault_in(request: dict[str, Any]) -> str | None:
    messages = request.get("messages")
    if not isinstance(messages, list) or not messages:
        return "there is no list of `messages`, and no `prompt`"
    if not all(isinstance(message, dict) and "role" in message for message in messages):
        return "a message has no `role`"
    for key in LENGTH_KEYS:
        if not isinstance(request.get(key), int | None):
            return f"`{key}` is not a whole number"
    if request.get("expect") is not None:
        try:
            re.compile(request["expect"])
        except (re.error, TypeError, RecursionError, OverflowError):
            return "`expect` is not a regular expression"
    return None


def _answer_length(request: dict[str, Any]) -> int:
    for key in LENGTH_KEYS:
        length: int = request.get(key) or 0
        if length > 0:
            return length
    return USUAL_LENGTH
