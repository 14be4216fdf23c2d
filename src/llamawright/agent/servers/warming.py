"""Giving a server that has just started what its clients would otherwise have to teach it."""

import time
from collections import Counter
from contextlib import suppress

from ..host import Host
from ..jobs.lock import holder_of
from ..measure.client import BadAnswer, Client, NoAnswer
from ..measure.profiles import PROFILES
from ..measure.stopwatch import Endpoint
from ..measure.work import Question, Work
from ..spec import ServerSpec
from ..store.state import Generation
from . import activity, serving, workloads
from .state import is_unloaded

OPENING = 200  # characters that requests must begin with alike, to share an instruction
SHARED_BY = 0.25  # of the requests
FOR_THE_SUFFIX_TREE = 12  # requests; more teach it little more
MOST_CHARACTERS = 16000  # in those together, since long prompts take minutes on a CPU
MOST_TOKENS_IN_A_WORD = 2


def requests_for(work: Work | None, settings: ServerSpec) -> list[Question]:
    """Choose requests that fill the suffix tree, and leave a shared instruction in the cache."""
    if work is None or settings.idle_unload:  # that one is started by a client, who comes first
        return []
    requests = []
    if settings.looking_up == "suffix":
        requests = [work.shortened(question) for question in _a_few_of(work)]
    if bearer := _bearer_of_the_instruction(work):
        requests.append(bearer.asked_with(max_tokens=1))
    return requests


def is_worth_it(host: Host, name: str) -> bool:
    generation = host.state.incumbents()[name]
    return bool(_requests_to(host, name) or serving.slots_to_anchor(generation))


def warm(host: Host, name: str) -> None:
    """Warm it until a client or a job comes."""
    client = serving.running_clients(host).get(name)
    if client is None:
        return
    generation = host.state.incumbents()[name]
    began = time.time()
    with suppress(NoAnswer, BadAnswer):  # which may quote the request, and which the watch will see
        client.anchor_slots(lambda: _is_free(host, client) and _is_unused(generation, client))
        for question in _requests_to(host, name):
            if not _is_free(host, client) or activity.was_used(host, began):
                return
            Endpoint.of(client).time(question)


def _requests_to(host: Host, name: str) -> list[Question]:
    """Where servers take turns, each is started by a client, and the next may be waiting."""
    incumbents = host.state.incumbents()
    lasting = [other for other, each in incumbents.items() if not each.settings.idle_unload]
    if any(is_unloaded(host, other) for other in lasting):
        return []
    return requests_for(workloads.work_of(host, name), incumbents[name].settings)


def _is_free(host: Host, client: Client) -> bool:
    return not activity.is_busy(client) and not holder_of(host.layout)


def _is_unused(generation: Generation, client: Client) -> bool:
    """Anchoring empties every slot, so none may hold much more than our own speed sample."""
    sample_words = generation.workload.prompt_words if generation.workload else 0
    most = max(serving.tokens_not_missed(generation), MOST_TOKENS_IN_A_WORD * sample_words)
    try:
        return all(slot.held_tokens <= most for slot in client.slots())
    except BadAnswer:  # started with --no-slots
        return False


def _a_few_of(work: Work) -> list[Question]:
    chosen = list(work.questions[-FOR_THE_SUFFIX_TREE:])
    while sum(len(question.text) for question in chosen) > MOST_CHARACTERS:
        chosen.pop()
    return chosen


def _bearer_of_the_instruction(work: Work) -> Question | None:
    """Return a request of the owner's that begins as many of the others do."""
    if work.name in PROFILES:  # whose instruction no real client sends
        return None
    openings = [question.text[:OPENING] for question in work.questions]
    ((commonest, count),) = Counter(openings).most_common(1)
    if len(commonest) < OPENING or count < max(2, SHARED_BY * len(openings)):
        return None
    return work.questions[openings.index(commonest)]
