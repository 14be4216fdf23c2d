"""The two phases of a request, and the size of a sample of them."""

from dataclasses import dataclass
from typing import Literal

Phase = Literal["prompt", "generation"]
PHASES: tuple[Phase, ...] = ("prompt", "generation")


@dataclass(frozen=True)
class SampleSize:
    """The size of one speed sample."""

    prompt_words: int
    generated_tokens: int
    prose: bool = False
