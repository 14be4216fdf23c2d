"""What a lossy setting costs: how far it moves the model's next-token probabilities."""

import math
import statistics
from collections.abc import Sequence

from . import texts
from .client import BadAnswer, Client

CANDIDATES = 40
CONTEXT_WORDS = 200
LEAST_PROBABILITY = 1e-9
Distribution = dict[str, float]


def distributions(client: Client, context: str) -> list[Distribution]:
    """Get the next token's probabilities at each token of some prose that follows the context.

    The prose is fixed, so two servers read the same text, whatever they would say themselves.
    """
    lead = " ".join(context.split()[:CONTEXT_WORDS]) + "\n\n"
    lead_length = len(client.tokenize(lead))
    tokens = client.tokenize(lead + texts.PROSE)
    ends = range(lead_length + 1, len(tokens))
    return [_parse(client.next_token(tokens[:end], CANDIDATES)) for end in ends]


def mean_divergence(reference: Sequence[Distribution], other: Sequence[Distribution]) -> float:
    """Return the mean Kullback-Leibler divergence, in nats.

    Tokens that either side did not list count as one token, which can only lower it.
    """
    pairs = zip(reference, other, strict=False)
    return statistics.mean(_divergence(p, q) for p, q in pairs if p and q)


def _divergence(p: Distribution, q: Distribution) -> float:
    pairs = [(p[token], q[token]) for token in p.keys() & q.keys()]
    rest_of_p = 1 - sum(in_p for in_p, _ in pairs)
    rest_of_q = 1 - sum(in_q for _, in_q in pairs)
    pairs.append((rest_of_p, rest_of_q))
    return sum(
        in_p * math.log(in_p / max(in_q, LEAST_PROBABILITY))
        for in_p, in_q in pairs
        if in_p > LEAST_PROBABILITY
    )


def _parse(answer: object) -> Distribution:
    match answer:
        case {"completion_probabilities": [{"top_logprobs": list(top)}, *_]}:
            return {str(token["id"]): math.exp(token["logprob"]) for token in top}
        case {"completion_probabilities": [{"probs": list(top)}, *_]}:  # ik_llama.cpp
            return {token["tok_str"]: token["prob"] for token in top}
        case {"completion_probabilities": []} | {"content": ""}:  # it would have ended there
            return {}
    raise BadAnswer("it does not report probabilities")
