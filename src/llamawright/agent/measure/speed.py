"""One sample of a server's speed, by the client's clock, so that time lost outside the model counts too."""

import statistics
import time
from dataclasses import dataclass, replace

from . import texts
from .client import BadAnswer, Client
from .phases import Phase, SampleSize

SMALLEST = SampleSize(prompt_words=48, generated_tokens=12)
LARGEST = SampleSize(prompt_words=384, generated_tokens=128)
TOKENS_PER_WORD = 1.3
ONE_BATCH = 512  # which must hold the whole of a text that is to be encoded
SECONDS_IN_SERVICE = 1.0
TIMINGS = ("prompt_n", "prompt_ms", "predicted_n", "predicted_ms")


@dataclass(frozen=True)
class Sample:
    speed: float  # tokens a second
    seconds: float
    waited: float  # the part of that which the server did not spend on the request


def take(client: Client, phase: Phase, workload: SampleSize) -> Sample:
    prompt = (
        texts.filler(workload.prompt_words) if phase == "prompt" else texts.STORY if workload.prose else texts.COUNTING
    )
    started = time.perf_counter()
    if client.kind != "chat":
        tokens, seconds = client.encode(prompt), time.perf_counter() - started
        return Sample(tokens / seconds, seconds, 0)
    answer = client.complete(prompt, 1 if phase == "prompt" else workload.generated_tokens)
    seconds = time.perf_counter() - started
    try:
        read, reading, written, writing = (float(answer["timings"][name] or 0) for name in TIMINGS)
    except (KeyError, TypeError):
        raise BadAnswer("its answer has no timings") from None
    waited = seconds - (reading + writing) / 1000
    if phase == "prompt":
        if not read > 0:
            raise BadAnswer("its timings say that it read no token of the prompt")
        return Sample(read / seconds, seconds, waited)
    # Prose is the fairer test of speculation, but a model may end it early; none tires of counting.
    if workload.prose and written <= workload.generated_tokens // 2:
        return take(client, phase, replace(workload, prose=False))
    if written < 2:
        raise BadAnswer("it generates no text")
    return Sample((written - 1) / max(seconds - reading / 1000, 1e-6), seconds, waited)  # one is the prompt's work


def sample(client: Client, phase: Phase, workload: SampleSize) -> float:
    return take(client, phase, workload).speed


def workload_for(client: Client, seconds: float) -> SampleSize:
    """Samples that take about that long on this server. Finding out also warms it up."""
    sample(client, client.phases[-1], SMALLEST)
    words = sample(client, "prompt", SMALLEST) * seconds / TOKENS_PER_WORD
    tokens = sample(client, client.phases[-1], SMALLEST) * seconds
    room = client.context() // 3 if client.kind == "chat" else min(client.context(), ONE_BATCH) // 3
    return SampleSize(
        int(min(max(words, SMALLEST.prompt_words), LARGEST.prompt_words, room)),
        int(min(max(tokens, SMALLEST.generated_tokens), LARGEST.generated_tokens, room)),
    )


def halved(workload: SampleSize) -> SampleSize:
    def half(size: int, least: int) -> int:
        return min(size, max(size // 2, least))

    return SampleSize(
        half(workload.prompt_words, SMALLEST.prompt_words), half(workload.generated_tokens, SMALLEST.generated_tokens)
    )


def in_service(client: Client) -> dict[Phase, float]:
    """The figures that a user is shown."""
    return benchmark(client, replace(workload_for(client, SECONDS_IN_SERVICE), prose=True))


def benchmark(client: Client, workload: SampleSize, samples: int = 3) -> dict[Phase, float]:
    return {
        phase: statistics.median(sample(client, phase, workload) for _ in range(samples)) for phase in client.phases
    }
