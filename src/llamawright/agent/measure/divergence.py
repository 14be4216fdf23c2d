"""A model's next-token probabilities, and how far two sets of them are apart."""

import math
import re
import statistics
from collections.abc import Iterable, Sequence

from .client import BadAnswer, Client

CANDIDATES = 40
LEAST_PROBABILITY = 1e-9
# Special tokens, and parts of a character, which each engine shows in its own way.
SPELT_DIFFERENTLY = re.compile(r"^$|^<.*>$|^\[.*\]$|^byte: |\ufffd")
Distribution = dict[str, float]


def next_distribution(client: Client, tokens: list[int]) -> Distribution:
    """Return the likeliest tokens to follow, or none where the server does not say."""
    try:
        return by_text(_parse(client.next_token(tokens, CANDIDATES)))
    except BadAnswer:  # ik_llama.cpp fails if one of them is part of a character
        return {}


def by_text(likeliest: Iterable[tuple[str, float]]) -> Distribution:
    """Name tokens by their text, which is all that ik_llama.cpp gives."""
    return {text: share for text, share in likeliest if not SPELT_DIFFERENTLY.search(text)}


def mean_divergence(reference: Sequence[Distribution], other: Sequence[Distribution]) -> float:
    """Return the mean Kullback-Leibler divergence, in nats, among the reference's likeliest tokens.

    Only their ratios count, since ik_llama.cpp scales them all down by counting the rest twice.
    """
    pairs = zip(reference, other, strict=False)
    return statistics.mean(_divergence(p, q) for p, q in pairs if p and q)


def _divergence(p: Distribution, q: Distribution) -> float:
    most_for_the_unlisted = min(q.values())
    ours = _normalised(list(p.values()))
    theirs = _normalised([q.get(token, most_for_the_unlisted) for token in p])
    return sum(in_p * math.log(in_p / in_q) for in_p, in_q in zip(ours, theirs, strict=True))


def _normalised(shares: list[float]) -> list[float]:
    shares = [max(share, LEAST_PROBABILITY) for share in shares]
    total = sum(shares)
    return [share / total for share in shares]


def _parse(answer: object) -> list[tuple[str, float]]:
    match answer:
        case {"completion_probabilities": [{"top_logprobs": list(top)}, *_]}:
            return [(token["token"], math.exp(token["logprob"])) for token in top]
        case {"completion_probabilities": [{"probs": list(top)}, *_]}:  # ik_llama.cpp
            return [(token["tok_str"], token["prob"]) for token in top]
    return []  # it would have ended there
