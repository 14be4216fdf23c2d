"""One sample of a server's speed, by the client's clock, so that time lost outside the model counts too."""

import statistics
import time

from ..state import PHASES, Phase, Workload
from . import texts
from .client import BadAnswer, Client

SMALLEST = Workload(prompt_words=48, generated_tokens=12)
LARGEST = Workload(prompt_words=384, generated_tokens=128)
TOKENS_PER_WORD = 1.3


def sample(client: Client, phase: Phase, workload: Workload) -> float:
    """Tokens a second."""
    if phase == "prompt":
        seconds, timings = _timed(client, texts.filler(workload.prompt_words), 1)
        return timings["prompt_n"] / seconds
    # Prose is the fairer test of speculation, but a model may end it early; none tires of counting.
    for opening in (texts.STORY, texts.COUNTING):
        seconds, timings = _timed(client, opening, workload.generated_tokens)
        if timings["predicted_n"] > workload.generated_tokens // 2:
            break
    if timings["predicted_n"] < 2:
        raise BadAnswer("it generates no text")
    # The first token is the prompt's work.
    return (timings["predicted_n"] - 1) / max(seconds - timings["prompt_ms"] / 1000, 1e-6)


def workload_for(client: Client, seconds: float) -> Workload:
    """Samples that take about that long on this server. Finding out also warms it up."""
    sample(client, "generation", SMALLEST)
    words = sample(client, "prompt", SMALLEST) * seconds / TOKENS_PER_WORD
    tokens = sample(client, "generation", SMALLEST) * seconds
    room = client.context() // 3
    return Workload(
        int(min(max(words, SMALLEST.prompt_words), LARGEST.prompt_words, room)),
        int(min(max(tokens, SMALLEST.generated_tokens), LARGEST.generated_tokens, room)),
    )


def halved(workload: Workload) -> Workload:
    def half(size: int, least: int) -> int:
        return min(size, max(size // 2, least))

    return Workload(
        half(workload.prompt_words, SMALLEST.prompt_words), half(workload.generated_tokens, SMALLEST.generated_tokens)
    )


def benchmark(client: Client, workload: Workload, samples: int = 3) -> dict[Phase, float]:
    return {phase: statistics.median(sample(client, phase, workload) for _ in range(samples)) for phase in PHASES}


def _timed(client: Client, prompt: str, tokens: int) -> tuple[float, dict[str, float]]:
    started = time.perf_counter()
    answer = client.complete(prompt, tokens)
    seconds = time.perf_counter() - started
    try:
        return seconds, {name: float(answer["timings"][name]) for name in ("prompt_n", "prompt_ms", "predicted_n")}
    except (KeyError, TypeError):
        raise BadAnswer("its answer has no timings") from None
