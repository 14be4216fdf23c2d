"""Checks of the engine at work: its cache, its slots, its batches and its drafts.

The model only has to count, or to copy, so these bind on the weakest.
"""

import random
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ...engines.engine import USUAL_UBATCH
from ...measure import texts
from .check import RIGHT, Result, quoted, right_if
from .client import CheckClient, Continuation

COUNT = "Count to 999."
FIRST_START = 21
NUMBERS_GIVEN = 6
COUNTING_TOKENS = 12  # for two numbers, where each digit, comma and space is a token
LONG_COUNT_TOKENS = 96
LONG_COUNT_CLIENTS = 4
LONG_COUNT_CONTEXT = 256  # for each, where the slots share theirs
WORD_TOKENS = 8
MOST_CLIENTS = 64
PREFIX_WORDS = 120
LARGEST_SHARE_ON_A_HIT = 0.6  # of the work that the whole prompt takes
SHORTEST_TIME_TO_COMPARE = 0.25  # seconds
REPEATED_WORDS = 130  # twice round the prose, for n-gram speculation to find
REPEATED_TOKENS = 64  # more than any kind's shortest draft
WORDS_TO_MATCH = 8


def counts(check_client: CheckClient) -> Result:
    said = check_client.continuation(COUNT, "1, 2, 3, 4,", WORD_TOKENS)
    return right_if(said.matches(r"^\W*5\W+6"), said.text)


def knows_the_days(check_client: CheckClient) -> Result:
    said = check_client.continuation("List the days.", "Sunday, Monday, Tuesday,", WORD_TOKENS)
    return right_if(said.matches("Wednesday"), said.text)


def recalling(ubatch: int | None) -> Callable[[CheckClient], Result]:
    return partial(_recalls, ubatch or USUAL_UBATCH)


def counts_in_every_slot(check_client: CheckClient) -> Result:
    """Each client counts from its own number, so that one slot's text shows in another's."""
    clients = min(max(check_client.client.slot_count(), 2), MOST_CLIENTS)
    for start, said in _counts_at_once(check_client, clients, FIRST_START, COUNTING_TOKENS).items():
        if not _counts_on(said, start):
            return right_if(False, said.text, f"with {clients} clients at once")
    return RIGHT


def counts_at_length(check_client: CheckClient) -> Result:
    """A weak model may lose count by chance, so a fault must show again, on other numbers."""
    client = check_client.client
    room = client.context() // LONG_COUNT_CONTEXT
    clients = max(min(client.slot_count(), LONG_COUNT_CLIENTS, room), 2)
    for first in (FIRST_START, FIRST_START - 7):
        answers = _counts_at_once(check_client, clients, first, LONG_COUNT_TOKENS)
        lost = [said for start, said in answers.items() if not _counts_to_the_end(said, start)]
        if not lost:
            return RIGHT
    return Result("wrong", f"with {clients} clients at once it ended {quoted(lost[0].text[-60:])}")


def reuses_a_prefix(check_client: CheckClient) -> Result:
    result = _reuses_a_prefix(check_client)
    if result.grade != "lacking":
        return result
    # A client may have taken the slot between our requests, or the slots may need their anchors.
    check_client.client.anchor_slots()
    return _reuses_a_prefix(check_client)


def drafts(check_client: CheckClient) -> Result:
    opening = texts.filler(REPEATED_WORDS)
    expected = texts.filler(REPEATED_WORDS + WORDS_TO_MATCH).split()[REPEATED_WORDS:]
    said = check_client.continuation("Write the same lines many times.", opening, REPEATED_TOKENS)
    is_right = said.text.split()[:WORDS_TO_MATCH] == expected
    if is_right and not said.drafts_accepted:
        return Result("lacking", "by the server's own count, it accepted no drafted token")
    return right_if(is_right, said.text, "with drafts")


def _counts_at_once(
    check_client: CheckClient, clients: int, first: int, tokens: int
) -> dict[int, Continuation]:
    """Return each client's answer, by the number that it started from."""
    starts = [first + 10 * client for client in range(clients)]
    prompt_tokens = check_client.tokens_in(COUNT) + 3 * COUNTING_TOKENS
    check_client.require_time(clients * prompt_tokens, clients * tokens)

    def count_from(start: int) -> Continuation:
        return check_client.continuation(COUNT, _numbers_from(start), tokens)

    with check_client.unhurried(), ThreadPoolExecutor(clients) as pool:
        return dict(zip(starts, pool.map(count_from, starts), strict=True))


def _recalls(ubatch: int, check_client: CheckClient) -> Result:
    # A word is more than a token, so as many words as `ubatch` go well beyond it.
    words = min(max(ubatch, USUAL_UBATCH), check_client.client.context() // 2)
    filler = texts.filler(words)
    opening = f"The password is marigold. {filler}.\nAs I said at the start, the password is"
    said = check_client.continuation("Tell a story.", opening, WORD_TOKENS)
    return right_if(said.matches("marigold"), said.text, f"after {said.tokens_read} tokens")


def _reuses_a_prefix(check_client: CheckClient) -> Result:
    """Send a new prompt, and then the same with a little more."""
    words = min(PREFIX_WORDS, check_client.client.context() // 4)
    request = f"Note {random.randrange(10**6)}: {texts.filler(words)}.\n{COUNT}"
    opening = _numbers_from(FIRST_START)
    cold = check_client.continuation(request, opening, COUNTING_TOKENS, cached=True)
    further = FIRST_START + NUMBERS_GIVEN
    opening += f" {_numbers_from(further)}"
    warm = check_client.continuation(request, opening, COUNTING_TOKENS, cached=True)
    if not _counts_on(warm, further):
        return right_if(False, warm.text, "on a cache hit")
    read_it_again = warm.tokens_read > LARGEST_SHARE_ON_A_HIT * cold.tokens_read
    seconds_allowed = max(LARGEST_SHARE_ON_A_HIT * cold.reading_seconds, SHORTEST_TIME_TO_COMPARE)
    if read_it_again or warm.reading_seconds > seconds_allowed:
        return Result(
            "lacking",
            f"the prompt cache is dead: a prompt took {_work_of(cold)}, "
            f"and {_work_of(warm)} when it came again",
        )
    return RIGHT


def _work_of(said: Continuation) -> str:
    return f"{said.reading_seconds:.2f} s for {said.tokens_read} tokens"


def _numbers_from(start: int) -> str:
    return " ".join(f"{start + step}," for step in range(NUMBERS_GIVEN))


def _counts_on(said: Continuation, start: int) -> bool:
    following = start + NUMBERS_GIVEN
    return said.matches(rf"^\W*{following}\W+{following + 1}")


def _counts_to_the_end(said: Continuation, start: int) -> bool:
    written = re.sub(r"[\s,]", "", said.text)
    expected = "".join(str(start + NUMBERS_GIVEN + step) for step in range(LONG_COUNT_TOKENS))
    # At least every other token is a digit, unless it stopped early.
    return expected.startswith(written) and len(written) >= LONG_COUNT_TOKENS // 2 - 2
