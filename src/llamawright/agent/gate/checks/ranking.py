"""Checks of servers that embed or rerank."""

import math
from collections.abc import Callable
from functools import partial

from ...measure import texts
from ...measure.client import Client
from ...spec import Kind
from .check import KNOWN_ANSWERS, LONG_PROMPT, RIGHT, Check, Result, right_if
from .client import CheckClient

BEST_MATCHES = {
    "What is the capital of France?": "Paris is the capital and largest city of France.",
    "How do I bake bread?": (
        "Knead flour, water and yeast into a dough, and bake the loaf in a hot oven."
    ),
    "Which planet is the largest?": "Jupiter is the biggest planet in the solar system.",
}
LONG_TEXT_WORDS = 700  # well past the 512 tokens that the engines take by default
Scorer = Callable[[Client, str, list[str]], list[float]]  # how well each document fits a query


def checks(kind: Kind) -> list[Check]:
    scorer: Scorer = _similarities if kind == "embedding" else Client.relevances
    known = [
        Check(KNOWN_ANSWERS, query, partial(_ranks_first, scorer, query)) for query in BEST_MATCHES
    ]
    return [*known, Check(LONG_PROMPT, "take a long text", _takes_a_long_text)]


def cosine(first: list[float], second: list[float]) -> float:
    dot_product = sum(a * b for a, b in zip(first, second, strict=True))
    return dot_product / (math.hypot(*first) * math.hypot(*second) or 1)


def _ranks_first(scorer: Scorer, query: str, check_client: CheckClient) -> Result:
    documents = list(BEST_MATCHES.values())
    scores = dict(zip(documents, scorer(check_client.client, query, documents), strict=True))
    right_score = scores.pop(BEST_MATCHES[query])
    is_first = all(right_score > score for score in scores.values())
    best_wrong_document = max(scores, key=lambda document: scores[document])
    return right_if(is_first, best_wrong_document)


def _similarities(client: Client, query: str, documents: list[str]) -> list[float]:
    query_vector, *vectors = client.vectors([query, *documents])
    return [cosine(query_vector, vector) for vector in vectors]


def _takes_a_long_text(check_client: CheckClient) -> Result:
    """The server refuses one that it cannot take, which is an error."""
    client = check_client.client
    client.encode(texts.filler(min(LONG_TEXT_WORDS, client.context() // 2)))
    return RIGHT
