"""Putting questions to a server as its clients do, within a limit of time."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...measure.client import BadAnswer, Client, Messages
from ...measure.slots import CHARACTERS_PER_TOKEN

THOUGHT_STARTS = re.compile(r"<(seed:)?think>|<\|channel\|?>|\[THINK\]")
THOUGHT_ENDS = re.compile(
    r"</(seed:)?think>|<channel\|>|\[/THINK\]|<\|channel\|>final<\|message\|>"
)
LONGEST_THOUGHT = 1024  # tokens
SHORTEST_THOUGHT = 128  # that is worth starting on
FEWEST_TOKENS_TO_TIME = 4
REQUEST = "(((request)))"
ANSWER = "(((answer)))"


@dataclass(frozen=True)
class Reply:
    text: str
    thought: str
    leak: str  # the content as it came, if the server left the thought in it
    tool: str  # the name and the arguments of the first call
    arguments: str
    ran_out: bool  # of tokens

    @staticmethod
    def of(answer: Any, limit: int) -> "Reply":
        # By the count, since some ik_llama.cpp trees give `stop` as the reason even at the limit.
        ran_out = answer["usage"]["completion_tokens"] >= limit
        return _joined([answer["choices"][0]["message"]], ran_out)

    @staticmethod
    def of_stream(events: list[Any], limit: int) -> "Reply":
        choices = [choice for event in events for choice in event["choices"]]
        counts = [event["timings"]["predicted_n"] for event in events if event.get("timings")]
        is_cut = any(choice.get("finish_reason") == "length" for choice in choices)
        ran_out = is_cut or max(counts, default=0) >= limit
        return _joined([choice["delta"] for choice in choices], ran_out)


def _joined(pieces: list[Any], ran_out: bool) -> Reply:
    """Put together a message that came in one piece, or in many."""
    of_first_call = []
    for piece in pieces:
        calls = piece.get("tool_calls") or ()
        of_first_call += [call["function"] for call in calls[:1] if not call.get("index")]
    content = _text_under("content", pieces)
    start = _start_of_the_answer(content)
    return Reply(
        text=content[start:],
        thought=_text_under("reasoning_content", pieces).strip() + content[:start],
        leak=content if start else "",
        tool=_text_under("name", of_first_call),
        arguments=_text_under("arguments", of_first_call),
        ran_out=ran_out,
    )


def _start_of_the_answer(content: str) -> int:
    if ends := list(THOUGHT_ENDS.finditer(content)):
        return ends[-1].end()
    return len(content) if THOUGHT_STARTS.search(content) else 0


def _text_under(key: str, pieces: list[Any]) -> str:
    return "".join(piece.get(key) or "" for piece in pieces)


class NoTime(Exception):
    """The request would not end within the limit."""


@dataclass(frozen=True)
class Continuation:
    text: str
    tokens_read: int  # of the prompt, without those that were cached
    reading_seconds: float
    drafts_accepted: int

    def matches(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.text, re.IGNORECASE))


class CheckClient:
    """A server, with what has been learnt of it: its pace, its template, how long it thinks."""

    def __init__(self, client: Client, seconds: float = math.inf) -> None:
        self.client = client
        self.deadline = time.monotonic() + seconds
        self._thinks = {True: False, False: False}  # when it may, and when asked not to
        self._seconds_per_token = {"prompt": 0.0, "predicted": 0.0}

    def reply(self, messages: Messages, tokens: int, in_full: bool = False, **extras: Any) -> Reply:
        """Get the reply to a chat, with `tokens` for the answer and more for a thought.

        Unless it is wanted `in_full`, the server is asked to end the thought as soon as it begins.
        One that is cut half way sends some models into another.
        """
        if not in_full:
            extras["thinking_budget_tokens"] = 0
        texts = [message["content"] for message in messages]
        prompt_tokens = self.tokens_in("".join(text for text in texts if isinstance(text, str)))
        if not self._thinks[in_full]:
            self.require_time(prompt_tokens, tokens)
            reply = self._ask(messages, tokens, extras)
            self._thinks[in_full] = bool(reply.thought)
            if not (reply.thought and reply.ran_out):
                return reply
        self.require_time(prompt_tokens, tokens + SHORTEST_THOUGHT)
        allowance = self._affordable_thought()
        reply = self._ask(messages, tokens + allowance, extras)
        if reply.ran_out and not reply.text and allowance < LONGEST_THOUGHT:
            raise NoTime
        return reply

    def continuation(
        self, request: str, opening: str, tokens: int, cached: bool = False
    ) -> Continuation:
        """Have the model go on from the opening of its own answer, which takes no cleverness."""
        self.require_time(self.tokens_in(request + opening), tokens)
        answer = self.client.complete(self.framed(request, opening), tokens, cached)
        self._learn_pace(answer)
        timings = answer["timings"]
        return Continuation(
            text=str(answer["content"]),
            tokens_read=int(timings["prompt_n"]),
            reading_seconds=float(timings["prompt_ms"]) / 1000,
            drafts_accepted=int(timings.get("draft_n_accepted", 0)),
        )

    def framed(self, request: str, opening: str) -> str:
        """Put both in the chat template, without which some models talk nonsense."""
        return self._frame.replace(REQUEST, request) + opening

    def tokens_in(self, text: str) -> int:
        """Estimate the tokens of a prompt that holds this text."""
        return (len(self._frame) + len(text)) // CHARACTERS_PER_TOKEN

    @contextmanager
    def unhurried(self) -> Iterator[None]:
        """Lift the limit, for requests that must all be made."""
        deadline = self.deadline
        self.deadline = math.inf
        try:
            yield
        finally:
            self.deadline = deadline

    def require_time(self, prompt_tokens: int, tokens: int) -> None:
        reading = prompt_tokens * self._seconds_per_token["prompt"]
        writing = tokens * self._seconds_per_token["predicted"]
        if time.monotonic() + reading + writing > self.deadline:
            raise NoTime

    def _affordable_thought(self) -> int:
        """Leave half of the time to the questions that follow."""
        seconds = (self.deadline - time.monotonic()) / 2
        pace = self._seconds_per_token["predicted"]
        tokens = seconds / pace if pace else math.inf
        return int(min(max(tokens, SHORTEST_THOUGHT), LONGEST_THOUGHT))

    def _learn_pace(self, answer: Any) -> None:
        """Keep the best pace seen, since requests that run together each look slow."""
        timings = answer.get("timings") or {}
        for phase in self._seconds_per_token:
            count = timings.get(f"{phase}_n") or 0
            if count >= FEWEST_TOKENS_TO_TIME:
                pace = timings[f"{phase}_ms"] / 1000 / count
                self._seconds_per_token[phase] = min(pace, self._seconds_per_token[phase] or pace)

    def _ask(self, messages: Messages, limit: int, extras: dict[str, Any]) -> Reply:
        if extras.get("stream"):
            return Reply.of_stream(self.client.chat_stream(messages, limit, **extras), limit)
        answer = self.client.chat(messages, limit, **extras)
        self._learn_pace(answer)
        return Reply.of(answer, limit)

    @cached_property
    def _frame(self) -> str:
        """The template up to the start of an answer. An earlier turn's has no thought before it."""
        turns = [("user", REQUEST), ("assistant", ANSWER), ("user", "Thanks.")]
        messages = [{"role": role, "content": text} for role, text in turns]
        try:
            rendered = self.client.apply_template(messages)
        except BadAnswer:
            rendered = ""
        frame, answer, _ = rendered.partition(ANSWER)
        return frame if answer and REQUEST in frame else f"{REQUEST}\n\n"
