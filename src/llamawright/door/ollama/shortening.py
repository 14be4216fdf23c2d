"""Making a chat fit as Ollama does: old turns go first, and then the start of what is left."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from llamawright.door.ollama.messages import Message

Fits = Callable[[list[Message]], Awaitable[bool]]
INSTRUCTIONS = ("system", "developer")
STEPS = 64  # in which a text is cut


async def without_old_turns(messages: list[Message], fits: Fits) -> list[Message]:
    """Keep as many as fit, and at least the instructions, the last question and what ends it.

    What is kept begins with a question, since templates refuse an answer or a result without one.
    """
    if await fits(messages):
        return messages
    questions = [place for place, each in enumerate(messages) if each.role == "user"]
    last = questions[-1] if questions else -1
    later = range(last + 2, len(messages))
    starts = [*questions, *(place for place in later if messages[place].role == "assistant")]

    def from_the(number: int) -> list[Message]:
        return [
            each
            for place, each in enumerate(messages)
            if place >= starts[number] or place == last or each.role in INSTRUCTIONS
        ]

    if not starts:
        return messages
    return await _first_that_fits(len(starts), from_the, fits) or from_the(-1)


async def with_a_text_cut(messages: list[Message], fits: Fits, most: int) -> list[Message] | None:
    """Keep the end of the longest text, and at most `most` bytes. Instructions are never cut."""
    places = [place for place, each in enumerate(messages) if each.role not in INSTRUCTIONS]
    if not places:
        return None
    place = max(places, key=lambda each: messages[each].text.size)
    longest = messages[place]
    text = longest.text.tail(most)

    def cut(step: int) -> list[Message]:
        shorter = replace(longest, text=text.tail(text.size * (STEPS - step) // STEPS))
        return [*messages[:place], shorter, *messages[place + 1 :]]

    return await _first_that_fits(STEPS, cut, fits)


async def _first_that_fits(
    count: int, candidate: Callable[[int], list[Message]], fits: Fits
) -> list[Message] | None:
    """Each candidate is shorter than the one before."""
    found, low, high = None, 0, count
    while low < high:
        middle = (low + high) // 2
        if await fits(messages := candidate(middle)):
            found, high = messages, middle
        else:
            low = middle + 1
    return found
