"""The user's own requests, and how long one took."""

import re
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Timing:
    first: float  # seconds to the first token
    total: float
    prompt_tokens: int  # those that the server read, where it says how many were cached; 0 if it does not count
    tokens: int
    right: bool | None = None  # where the request says what to expect
    cut: bool = False  # it ended at the limit of tokens
    streamed: bool = True  # false if it came in one piece, which hides the speed of generation

    @property
    def generation_speed(self) -> float:
        """0 if it cannot be told."""
        return (self.tokens - 1) / (self.total - self.first) if self.streamed and self.tokens > 1 else 0

    def seconds_for(self, tokens: int) -> float:
        """For an answer of that length, so that no server gains by saying less."""
        return self.first + (tokens - 1) / self.generation_speed if self.generation_speed else self.total


@dataclass(frozen=True)
class Question:
    body: dict[str, Any]  # a chat completion request
    expect: str | None = None
    line: int = 0

    def asked_with(self, **changes: Any) -> "Question":
        return replace(self, body=self.body | changes)

    def is_answered_by(self, text: str) -> bool | None:
        return None if self.expect is None else bool(re.search(self.expect, text, re.IGNORECASE | re.DOTALL))


@dataclass(frozen=True)
class Work:
    name: str
    questions: tuple[Question, ...]
