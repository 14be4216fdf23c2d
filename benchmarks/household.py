"""One seeded hour of a house's requests, and playing it to a server with the idle time cut out."""

import math
import random
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

from llamawright.agent.measure.profiles import chat_request, profile
from llamawright.agent.measure.stopwatch import Endpoint
from llamawright.agent.measure.work import Question, Timing
from llamawright.agent.system.load import Bystanders

HOUR = 3600
SILENCE = 1.5  # seconds of an idle machine, which stand for the rest of a pause
GLANCE = 0.25
ROUND = 240  # seconds of the hour, after which the next server has its turn
BETWEEN_TURNS = 1  # with SILENCE, long enough for a hypervisor to take back what the last one freed
FAR_BEHIND = 180  # seconds of waiting more than another peer, at which a peer is stopped
MODELS = {"cron": "chat", "voice": "chat", "chat": "chat", "agent": "coder"}  # by client
VOICE_REQUESTS = 12
CHATS = 6
AGENT_SESSIONS, AGENT_TURNS = 2, 6
ROOMS = ("kitchen", "hall", "study", "garage", "attic", "porch", "bedroom", "bathroom", "cellar", "garden")
DEVICES = ("lamp", "fan", "heater", "blind", "speaker", "socket", "sensor", "lock")
NOUNS = ("order", "invoice", "parcel", "route", "driver", "depot", "refund", "basket", "coupon", "shelf")


@dataclass(frozen=True)
class Event:
    at: float
    client: str
    question: Question
    conversation: int | None = None  # its messages follow those of the last request in it


def voice_instruction(dice: random.Random) -> str:
    """About 2,000 tokens, as a home automation system lists its devices."""
    lines = ["You are the voice assistant of a house. Answer in one short sentence. These are its devices."]
    lines += [
        f"- The {room} {device} is {dice.choice(('on', 'off'))}, at {dice.randrange(100)} percent, "
        f"and was last used {dice.randrange(2, 60)} minutes ago."
        for room in ROOMS
        for device in DEVICES
    ]
    return "\n".join(lines)


def source_file(dice: random.Random, functions: int) -> str:
    parts = []
    for _ in range(functions):
        one, other = dice.sample(NOUNS, 2)
        parts.append(
            f"def total_{one}_for_{other}({other}, limit={dice.randrange(100)}):\n"
            f"    rows = [row for row in load_{one}s() if row.{other}_id == {other}.id]\n"
            f"    return sum(row.amount for row in rows[:limit])\n"
        )
    return "\n".join(parts)


def hour(seed: str) -> list[Event]:
    """Each client's first request comes before the hour, and is not counted."""
    dice = random.Random(seed)
    messages = profile("parsing", seed, 61).questions
    events = [Event(60 * minute, "cron", question) for minute, question in enumerate(messages, start=-1)]

    def moments(count: int) -> list[float]:
        return [-dice.uniform(100, 500), *(dice.uniform(0, HOUR) for _ in range(count))]

    instruction = voice_instruction(dice)
    for at in moments(VOICE_REQUESTS):
        request = chat_request(f"Is the {dice.choice(ROOMS)} {dice.choice(DEVICES)} on?", 24, instruction)
        events.append(Event(at, "voice", Question(request)))
    for at, question in zip(moments(CHATS), dice.sample(profile("chat").questions, CHATS + 1), strict=True):
        events.append(Event(at, "chat", question.asked_with(max_tokens=96)))
    project = f"You are a coding agent. Answer briefly. The project has this code:\n{source_file(dice, 16)}"
    for session in range(-1, AGENT_SESSIONS):
        at = (session + dice.uniform(0.1, 0.6)) * HOUR / AGENT_SESSIONS
        for turn in range(AGENT_TURNS if session >= 0 else 1):
            text = f"I opened this file:\n{source_file(dice, 5)}\nWhat does its last function do?"
            events.append(Event(at, "agent", Question(chat_request(text, 48, None if turn else project)), session))
            at += dice.uniform(20, 60)
    return sorted(events, key=lambda event: event.at)


def total_of(timings: dict[str, list[Timing]]) -> float:
    return sum(timing.total for each in list(timings.values()) for timing in each)


def count_of(timings: dict[str, list[Timing]]) -> int:
    return sum(map(len, timings.values()))


def await_quiet(due: float) -> None:
    """Leave a server the time for whatever it would do in a real pause, such as a save or a load."""
    quiet_since = time.monotonic()
    while (left := min(due, quiet_since + SILENCE) - time.monotonic()) > 0:
        everyone = Bystanders()
        time.sleep(min(GLANCE, left))
        if left >= GLANCE and everyone.disturbed():
            quiet_since = time.monotonic()


def play(events: list[Event], url: str, keys: dict[str, str], timings: dict[str, list[Timing]]) -> Iterator[None]:
    """Fill `timings`, and yield in the first pause after each round of the hour.

    Requests that overlap in the hour overlap here. The clock jumps only while the machine is idle.
    """
    conversations = defaultdict(list)
    turn_taking = defaultdict(threading.Lock)

    def ask(event: Event) -> None:
        with turn_taking[event.client]:
            earlier = conversations[event.conversation] if event.conversation is not None else []
            earlier += event.question.body["messages"]
            question = event.question.asked_with(messages=list(earlier), temperature=0)
            endpoint = Endpoint(f"{url}/v1", MODELS[event.client], keys.get(event.client))
            timing, text = endpoint.ask(question)
            earlier.append({"role": "assistant", "content": text})
        if event.at >= 0:
            timings[event.client].append(timing)

    with ThreadPoolExecutor(len(events)) as clients:
        asked, last, rounds = [], events[0].at, 0
        for event in events:
            due = time.monotonic() + event.at - last
            wait(asked, timeout=event.at - last)
            await_quiet(due)
            if event.at >= rounds * ROUND and time.monotonic() + BETWEEN_TURNS < due:
                rounds += 1
                time.sleep(BETWEEN_TURNS)
                yield
            asked.append(clients.submit(ask, event))
            last = event.at
    for request in asked:
        request.result()


def play_in_turns(
    events: list[Event], servers: dict[str, tuple[str, dict[str, str]]], peers: Collection[str]
) -> dict[str, dict[str, list[Timing]]]:
    """Give each server, by its URL and keys, one round at a time, so that all meet the same machine."""
    results = {name: {client: [] for client in MODELS} for name in servers}
    playing = {name: play(events, url, keys, results[name]) for name, (url, keys) in servers.items()}
    while playing:
        for name, rounds in list(playing.items()):
            best = min((total_of(results[peer]) for peer in peers), default=math.inf)
            is_far_behind = name in peers and total_of(results[name]) > best + FAR_BEHIND
            if is_far_behind or next(rounds, "over") == "over":
                del playing[name]
    return results
