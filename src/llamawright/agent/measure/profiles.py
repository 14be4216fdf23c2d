"""The built-in workloads. Each is made from a fixed seed, so that every run asks the same."""

import random
from collections.abc import Callable

from . import texts
from .work import Question, Work

QUESTIONS_IN_A_PROFILE = 64
ITEMS = (
    "apples",
    "candles",
    "bricks",
    "notebooks",
    "blankets",
    "ladders",
    "lemons",
    "kettles",
    "pencils",
    "mirrors",
)
CITIES = (
    "Lisbon",
    "Oslo",
    "Dublin",
    "Vienna",
    "Prague",
    "Madrid",
    "Geneva",
    "Athens",
    "Warsaw",
    "Helsinki",
)
DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
INSTRUCTION = (
    "You read short chat messages sent to a warehouse. Each asks for one delivery. Reply with one "
    "line of JSON and nothing else, with these keys: order (a number), item, quantity (a number), "
    "city and day. Copy the values from the message."
)
EXAMPLE = (
    {"role": "system", "content": INSTRUCTION},
    {"role": "user", "content": "Can 2 chairs go to Paris on Sunday? It's order 1800."},
    {
        "role": "assistant",
        "content": (
            '{"order": 1800, "item": "chairs", "quantity": 2, "city": "Paris", "day": "Sunday"}'
        ),
    },
)
MESSAGES = (
    "Hi, about order {order}: could you send {quantity} {item} to {city} by {day}? Thanks!",
    "The {city} shop has run out of {item}. We need {quantity} more on {day}, under order {order}.",
    "Morning. Order {order} is confirmed, so {quantity} {item} go to {city} this {day}.",
    "Sorry for the late notice, but {day} is the last day for getting {quantity} {item} "
    "to {city} (order {order}).",
)
TOPICS = (
    "a heat pump",
    "sourdough",
    "the tides",
    "a bicycle gear",
    "compost",
    "a rainbow",
    "a violin",
    "a canal lock",
)
ASKS = (
    "Explain {} to a ten-year-old.",
    "What do people most often get wrong about {}?",
    "Write a short story that features {}.",
    "Give me five facts about {}.",
    "What is the history of {}?",
    "Write a poem about {}.",
    "Draft a letter to a friend about {}.",
    "Plan a school lesson on {}.",
)
REPORT_WORDS = 1500
SHORT_ANSWER_TOKENS = 96
CHAT_ANSWER_TOKENS = 256


def chat_request(message: str, tokens: int, system: str | None = None) -> dict[str, object]:
    messages = [{"role": "system", "content": system}] if system else []
    return {"messages": [*messages, {"role": "user", "content": message}], "max_tokens": tokens}


def _parsing(number: int, dice: random.Random) -> Question:
    order = {
        "order": dice.randrange(2000, 10000),
        "item": dice.choice(ITEMS),
        "quantity": dice.randrange(3, 60),
        "city": dice.choice(CITIES),
        "day": dice.choice(DAYS),
    }
    every_field = "".join(rf'(?=.*"{key}":\s*"?{value}\b)' for key, value in order.items())
    message = dice.choice(MESSAGES).format(**order)
    request = {
        "messages": [*EXAMPLE, {"role": "user", "content": message}],
        "max_tokens": SHORT_ANSWER_TOKENS,
        "temperature": 0,
        "thinking_budget_tokens": 0,  # a thought would take all of the answer's tokens
    }
    return Question(request, expect=every_field, line=number + 1)


def _chat(number: int, dice: random.Random) -> Question:
    # Each pass through the topics shifts the asks by one, so that no pair comes twice.
    passes = number // len(TOPICS)
    topic = TOPICS[number % len(TOPICS)]
    ask = ASKS[(number + passes) % len(ASKS)]
    return Question(chat_request(ask.format(topic), CHAT_ANSWER_TOKENS), line=number + 1)


def _long_context(number: int, dice: random.Random) -> Question:
    item = dice.choice(ITEMS)
    serial = dice.randrange(10**6)
    filler = texts.shuffled(REPORT_WORDS, dice)
    report = f"Report {serial}. The cargo was {item}. {filler}"
    message = f"{report}\n\nWhat was the cargo? Then sum up the report."
    return Question(chat_request(message, SHORT_ANSWER_TOKENS), expect=item, line=number + 1)


PROFILES: dict[str, Callable[[int, random.Random], Question]] = {
    "parsing": _parsing,
    "chat": _chat,
    "long-context": _long_context,
}


def profile(name: str, seed: str = "", count: int = QUESTIONS_IN_A_PROFILE) -> Work:
    """Make a built-in workload. Another `seed` gives other messages to parse, and other reports."""
    dice = random.Random(name + seed)
    make_question = PROFILES[name]
    questions = tuple(make_question(number, dice) for number in range(count))
    return Work(name, questions)
