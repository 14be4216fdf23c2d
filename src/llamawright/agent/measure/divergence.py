"""What a lossy setting costs: how far it moves the model's next-token probabilities."""

import math
import statistics
from collections.abc import Sequence

from . import texts
from .client import BadAnswer, Client

CANDIDATES = 40
CONTEXT_WORDS = 200
FLOOR = 1e-9
Distribution = dict[str, float]


def distributions(client: Client, context: str) -> list[Distribution]:
    """At each token of some prose that follows the context. Both sides read the same text, whatever they would say."""
    lead = " ".join(context.split()[:CONTEXT_WORDS]) + "\n\n"
    start, tokens = len(client.tokenize(lead)), client.tokenize(lead + texts.PROSE)
    return [_parse(client.next_token(tokens[:end], CANDIDATES)) for end in range(start + 1, len(tokens))]


def mean_divergence(reference: Sequence[Distribution], other: Sequence[Distribution]) -> float:
    """Kullback-Leibler, in nats. Tokens that either side did not list count as one, which can only lower it."""
    return statistics.mean(_divergence(p, q) for p, q in zip(reference, other, strict=False) if p and q)


def _divergence(p: Distribution, q: Distribution) -> float:
    pairs = [(p[token], q[token]) for token in p.keys() & q.keys()]
    pairs.append((1 - sum(a for a, _ in pairs), 1 - sum(b for _, b in pairs)))
    return sum(a * math.log(a / max(b, FLOOR)) for a, b in pairs if a > FLOOR)


def _parse(answer: object) -> Distribution:
    match answer:
        case {"completion_probabilities": [{"top_logprobs": list(top)}, *_]}:
            return {str(each["id"]): math.exp(each["logprob"]) for each in top}
        case {"completion_probabilities": [{"probs": list(top)}, *_]}:  # ik_llama.cpp
            return {each["tok_str"]: each["prob"] for each in top}
        case {"completion_probabilities": []} | {"content": ""}:  # it would have ended there
            return {}
    raise BadAnswer("it does not report probabilities")
