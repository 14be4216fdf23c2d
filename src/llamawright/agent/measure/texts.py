"""Text for prompts of any length."""

import random
from itertools import cycle, islice

PROSE = (
    "The ferry left the harbour at dawn with mail, flour and two crates of young apple trees. "
    "Gulls followed it past the lighthouse, where the keeper was painting his door. "
    "By noon the wind had turned, and the passengers moved inside to drink tea and argue about "
    "the price of wool. A child counted seals from the stern. "
)
STORY = "Chapter One. It was late in the autumn when the old surveyor came down from the hills, and"
COUNTING = "101, 102, 103, 104, 105, 106, 107,"


def filler(words: int) -> str:
    """Repeat the prose up to that many words."""
    return " ".join(islice(cycle(PROSE.split()), words))


def shuffled(words: int, dice: random.Random) -> str:
    """Pick random words, so that no cache holds the text and speculation cannot guess it."""
    return " ".join(dice.choices(PROSE.split(), k=words))
