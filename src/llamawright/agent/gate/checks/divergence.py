"""How far apart two runs of one model are on fixed text. This needs no known answer."""

import time
from dataclasses import dataclass, field
from itertools import accumulate, cycle, takewhile
from typing import Any

from ...measure import divergence, texts
from ...measure.client import BadAnswer
from ...spec import Kind
from .client import CheckClient
from .ranking import BEST_MATCHES, cosine

PROBABILITIES = "probabilities"  # its name in `gate.skip`
REQUEST = "Tell me about a journey, and then how to halve a number in Python."
ANSWER = texts.PROSE + "To halve a number, write `def half(n): return n / 2`, so half(86) is 43.0."
QUERIES = list(BEST_MATCHES)
DOCUMENTS = list(BEST_MATCHES.values())
# Tokens added from one prompt to the next. Engines have other kernels for one, and for a few.
STRIDES = (1, 1, 1, 4)
FEWEST_POSITIONS = 8
# Honest builds stay well within these: see docs/performance.md.
BOUNDS: dict[Kind, float] = {"chat": 0.02, "embedding": 0.01, "reranking": 0.1}
MEASURES: dict[Kind, str] = {
    "chat": "its next-token probabilities differ by {:.3f} nats",
    "embedding": "its vectors differ by a cosine distance of {:.3f}",
    "reranking": "its scores differ by {:.3f} of their range",
}


@dataclass(frozen=True)
class Reading:
    """What a model made of the fixed text."""

    kind: Kind
    values: list[Any]  # a distribution for each prompt, a vector for each text, or scores
    prompts: list[list[int]] = field(default_factory=list)

    def distance_to(self, other: "Reading") -> float:
        pairs = list(zip(self.values, other.values, strict=False))
        if self.kind == "embedding":
            return 1 - min(cosine(ours, theirs) for ours, theirs in pairs)
        if self.kind == "reranking":
            spread = max(self.values) - min(self.values)
            return float(max(abs(ours - theirs) for ours, theirs in pairs) / (spread or 1))
        return divergence.mean_divergence(self.values, other.values)

    def describe(self, distance: float) -> str:
        return MEASURES[self.kind].format(distance)


def read(check_client: CheckClient, like: Reading | None = None, request: str = REQUEST) -> Reading:
    """Take a server's reading, on the very tokens of another's if there is one."""
    client = check_client.client
    if client.kind == "embedding":
        return Reading(client.kind, client.vectors(QUERIES + DOCUMENTS))
    if client.kind == "reranking":
        scores = [score for query in QUERIES for score in client.relevances(query, DOCUMENTS)]
        return Reading(client.kind, scores)
    prompts = like.prompts if like else _prompts(check_client, request)
    values: list[divergence.Distribution] = []
    for prompt in prompts:
        if time.monotonic() > check_client.deadline and sum(map(bool, values)) >= FEWEST_POSITIONS:
            break
        values.append(divergence.next_distribution(client, prompt))
    if sum(map(bool, values)) < FEWEST_POSITIONS:
        raise BadAnswer("it reported too few probabilities to compare")
    return Reading(client.kind, values, prompts[: len(values)])


def _prompts(check_client: CheckClient, request: str) -> list[list[int]]:
    """Cut the text at many places in the answer. Each prompt adds to the last, which is cached."""
    start = len(check_client.client.tokenize(check_client.framed(request, "")))
    tokens = check_client.client.tokenize(check_client.framed(request, ANSWER))
    ends = accumulate(cycle(STRIDES), initial=start + 1)
    return [tokens[:end] for end in takewhile(lambda end: end < len(tokens), ends)]
