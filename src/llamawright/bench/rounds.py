"""Taking turns: each round gives every contender the same requests, and who goes first rotates."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from llamawright.agent.errors import Failure
from llamawright.agent.measure import texts
from llamawright.agent.measure.profiles import chat_request
from llamawright.agent.measure.work import Question, Timing, Work
from llamawright.agent.progress import Reporter
from llamawright.bench.contenders import Contender

ANSWER_TOKENS = 48
WARM_UP_TOKENS = 8
TOKENS_PER_WORD = 1.25
FRAME_TOKENS = 48  # the chat template and our instruction
INSTRUCTION = "Ignore the words above. Write a long story about a lighthouse keeper."
UNCOUNTED_ROUND = -1
Turn = list[Timing]  # one contender's requests in one round, all sent at once


@dataclass(frozen=True)
class Case:
    depth: int | None  # tokens in each prompt; None for a workload's own requests
    concurrency: int = 1


@dataclass
class Heat:
    """All the rounds of one case."""

    turns: dict[str, list[Turn]] = field(default_factory=dict)  # by contender, one for each round
    faults: dict[str, str] = field(default_factory=dict)  # why a contender dropped out


def cases_for(depths: Sequence[int], concurrencies: Sequence[int], work: Work | None) -> list[Case]:
    """Each depth alone, then each concurrency on the workload, or else at the first depth."""
    cases = [Case(depth) for depth in depths]
    if work:
        cases.append(Case(depth=None))
    for concurrency in concurrencies:
        if concurrency > 1:
            cases.append(Case(None if work else depths[0], concurrency))
    return cases


def run_heat(
    contenders: Sequence[Contender], case: Case, work: Work | None, rounds: int, reporter: Reporter
) -> Heat:
    """Time every contender on one case. One that fails drops out, and the rest go on."""
    heat = Heat(
        turns={contender.name: [] for contender in contenders},
        faults=_too_small_for(case, contenders),
    )
    title = title_of(case, work)
    requests = _requests_of(work) if work and case.depth is None else _made_up_requests(case)
    # A workload's first request fills the cache with what all of them share, as in service.
    first_round = 0 if case.depth else UNCOUNTED_ROUND
    for number in range(first_round, rounds):
        batch = islice(requests, case.concurrency)
        # Greedy, so that every server does the same work.
        questions = [question.asked_with(temperature=0) for question in batch]
        for contender in _rotated(contenders, number):
            reporter.progress(title, max(number, 0), rounds)
            if contender.name in heat.faults:
                continue
            try:
                turn = contender.time_together(questions)
            except Failure as failure:
                heat.faults[contender.name] = failure.cause
                continue
            if case.depth:  # no cache has seen these prompts, whatever the server says
                turn = [replace(timing, counts_cached=True) for timing in turn]
            if number != UNCOUNTED_ROUND:
                heat.turns[contender.name].append(turn)
    return heat


def _too_small_for(case: Case, contenders: Sequence[Contender]) -> dict[str, str]:
    """A fault for each contender whose context cannot hold the prompt and its answer."""
    faults = {}
    for contender in contenders:
        limits = contender.limits
        if limits and case.depth and case.depth + ANSWER_TOKENS > limits.context:
            faults[contender.name] = f"its context holds {limits.context} tokens"
    return faults


def _rotated(contenders: Sequence[Contender], places: int) -> list[Contender]:
    first = places % len(contenders)
    return [*contenders[first:], *contenders[:first]]


def warm_up(contender: Contender) -> None:
    """Send one short request, since some servers load the model only when first asked."""
    try:
        contender.time_together([Question(chat_request(INSTRUCTION, WARM_UP_TOKENS))])
    except Failure as failure:
        raise Failure(f"{contender.name}: {failure.cause}", failure.fix) from None


def title_of(case: Case, work: Work | None) -> str:
    title = work.name if work and case.depth is None else f"prompts of about {case.depth} tokens"
    if case.concurrency > 1:
        title += f", {case.concurrency} at once"
    return title


def _made_up_requests(case: Case) -> Iterator[Question]:
    """Endless prompts of shuffled words, of about the case's depth."""
    dice = random.Random()
    tokens_to_fill = (case.depth or 0) - FRAME_TOKENS
    word_count = max(1, int(tokens_to_fill / TOKENS_PER_WORD))
    while True:
        prompt = f"{texts.shuffled(word_count, dice)}\n\n{INSTRUCTION}"
        # The very first words differ each time, so that no prompt cache helps.
        opening = f"{texts.shuffled(3, dice)} {dice.randrange(1000)}"
        yield Question(chat_request(prompt, ANSWER_TOKENS, opening))


def _requests_of(work: Work) -> Iterator[Question]:
    """A workload's requests, over and over."""
    # From a random place, since a server that was asked the same a moment ago remembers it.
    start = random.randrange(len(work.questions))
    while True:
        yield from work.questions[start:] + work.questions[:start]
