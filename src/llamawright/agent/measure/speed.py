"""Sampling a server's speed.

Samples go by the client's clock, so that time lost outside the model counts too.
"""

import statistics
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from . import texts
from .client import BadAnswer, Client, HalfACharacter
from .phases import Phase, SampleSize

SMALLEST = SampleSize(prompt_words=48, generated_tokens=12)
LARGEST = SampleSize(prompt_words=384, generated_tokens=128)
TOKENS_PER_WORD = 1.3
ONE_BATCH = 512  # which must hold the whole of a text that is to be encoded
SECONDS_IN_SERVICE = 1.0
LONGEST_SAMPLE = 10.0  # seconds
LEAST_SECONDS = 1e-6  # to divide by


@dataclass(frozen=True)
class Sample:
    speed: float  # tokens a second
    seconds: float
    waited: float  # the part of that which the server did not spend on the request


@dataclass(frozen=True)
class _Completion:
    """One request: how long it took by our clock, and the server's own account of it."""

    seconds: float
    prompt_tokens: float
    prompt_ms: float
    generated_tokens: float
    generation_ms: float

    @property
    def waited(self) -> float:
        return self.seconds - (self.prompt_ms + self.generation_ms) / 1000


def take(client: Client, phase: Phase, workload: SampleSize, **extras: Any) -> Sample:
    """Take one sample of the speed of a phase. `extras` go into a request to generate."""
    prompt = texts.filler(workload.prompt_words)
    if client.kind != "chat":
        return _sample_encoding(client, prompt)
    if phase == "prompt":
        return _sample_prompt(client, prompt)
    completion = _generate(client, workload, client.steady_drafts | extras)
    if completion.generated_tokens < 2:
        raise BadAnswer("it generates no text")
    tokens = completion.generated_tokens - 1  # the first is the prompt's work
    seconds = max(completion.seconds - completion.prompt_ms / 1000, LEAST_SECONDS)
    return Sample(tokens / seconds, completion.seconds, completion.waited)


def workload_for(client: Client, seconds: float) -> SampleSize:
    """Find the size of sample that takes about `seconds`. This also warms the server up."""
    last_phase = client.phases[-1]
    take(client, last_phase, SMALLEST)  # only to warm up
    words = take(client, "prompt", SMALLEST).speed * seconds / TOKENS_PER_WORD
    tokens = take(client, last_phase, SMALLEST).speed * seconds
    context = client.context()
    if client.kind != "chat":
        context = min(context, ONE_BATCH)
    room = context // 3
    words = max(words, SMALLEST.prompt_words)
    tokens = max(tokens, SMALLEST.generated_tokens)
    size = SampleSize(
        prompt_words=int(min(words, LARGEST.prompt_words, room)),
        generated_tokens=int(min(tokens, LARGEST.generated_tokens, room)),
    )
    return filling_a_batch(client, size)


def filling_a_batch(client: Client, size: SampleSize) -> SampleSize:
    """Lengthen the prompt, where the server reads a short one at a fraction of its speed."""
    if client.batch_to_fill / TOKENS_PER_WORD <= size.prompt_words + 1:
        return size
    words = int(min(client.batch_to_fill / TOKENS_PER_WORD, client.context() // 2))
    seconds = take(client, "prompt", replace(size, prompt_words=words)).seconds
    affordable = int(words * min(1, LONGEST_SAMPLE / seconds))
    return replace(size, prompt_words=max(size.prompt_words, affordable))


def halved(workload: SampleSize) -> SampleSize:
    """Halve a sample's size, but not to below the smallest."""

    def half(size: int, least: int) -> int:
        return min(size, max(size // 2, least))

    return SampleSize(
        prompt_words=half(workload.prompt_words, SMALLEST.prompt_words),
        generated_tokens=half(workload.generated_tokens, SMALLEST.generated_tokens),
    )


def in_service(client: Client) -> dict[Phase, float]:
    """Measure the speeds that a user is shown."""
    workload = workload_for(client, SECONDS_IN_SERVICE)
    return benchmark(client, replace(workload, prose=True))


def benchmark(client: Client, workload: SampleSize, samples: int = 3) -> dict[Phase, float]:
    """Measure each phase's median speed over a few samples."""
    medians = {}
    for phase in client.phases:
        speeds = [take(client, phase, workload).speed for _ in range(samples)]
        medians[phase] = statistics.median(speeds)
    return medians


def _generate(client: Client, workload: SampleSize, extras: dict[str, Any]) -> _Completion:
    """Prose is the fairer test of speculation, but no model tires of counting.

    Prose may end early, or in the middle of a character.
    """
    tokens = workload.generated_tokens
    if workload.prose:
        with suppress(HalfACharacter):
            completion = _complete(client, texts.STORY, tokens, **extras)
            if completion.generated_tokens > tokens // 2:
                return completion
    return _complete(client, texts.COUNTING, tokens, **extras)


def _sample_encoding(client: Client, text: str) -> Sample:
    started = time.perf_counter()
    tokens = client.encode(text)
    seconds = time.perf_counter() - started
    return Sample(tokens / seconds, seconds, waited=0)


def _sample_prompt(client: Client, prompt: str) -> Sample:
    completion = _complete(client, prompt, tokens=1)
    if not completion.prompt_tokens > 0:
        raise BadAnswer("its timings say that it read no token of the prompt")
    speed = completion.prompt_tokens / completion.seconds
    return Sample(speed, completion.seconds, completion.waited)


def _complete(client: Client, prompt: str, tokens: int, **extras: Any) -> _Completion:
    started = time.perf_counter()
    answer = client.complete(prompt, tokens, **extras)
    seconds = time.perf_counter() - started
    try:
        timings = answer["timings"]
        return _Completion(
            seconds=seconds,
            prompt_tokens=float(timings["prompt_n"] or 0),
            prompt_ms=float(timings["prompt_ms"] or 0),
            generated_tokens=float(timings["predicted_n"] or 0),
            generation_ms=float(timings["predicted_ms"] or 0),
        )
    except (KeyError, TypeError):
        raise BadAnswer("its answer has no timings") from None
