"""Taking turns: in each round every contender gets the same requests, and who goes first rotates."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from llamawright.agent.errors import Failure
from llamawright.agent.measure import texts
from llamawright.agent.measure.work import Question, Timing, Work
from llamawright.agent.progress import Reporter
from llamawright.bench.contenders import Contender
from llamawright.config.profiles import chat_request

ANSWER_TOKENS = 48
TOKENS_PER_WORD = 1.25
FRAME_TOKENS = 48  # the chat template and our instruction
INSTRUCTION = "Ignore the words above. Write a long story about a lighthouse keeper."
Turn = list[Timing]


@dataclass(frozen=True)
class Case:
    depth: int | None  # tokens in each prompt; None for a workload's own requests
    concurrency: int = 1


@dataclass
class Heat:
    turns: dict[str, list[Turn]] = field(default_factory=dict)  # by contender, one for each round
    faults: dict[str, str] = field(default_factory=dict)


def cases_for(depths: Sequence[int], concurrencies: Sequence[int], work: Work | None) -> list[Case]:
    """Each depth alone, then each concurrency on the workload, or else at the first depth."""
    alone = [Case(depth) for depth in depths] + [Case(None)] * bool(work)
    return alone + [Case(None if work else depths[0], count) for count in concurrencies if count > 1]


def run_heat(contenders: Sequence[Contender], case: Case, work: Work | None, rounds: int, reporter: Reporter) -> Heat:
    heat = Heat({each.name: [] for each in contenders})
    for each in contenders:
        if each.limits and case.depth and case.depth + ANSWER_TOKENS > each.limits.context:
            heat.faults[each.name] = f"its context holds {each.limits.context} tokens"
    requests = _of_work(work) if work and case.depth is None else _made_up(case)
    # A workload's first request fills the cache with what all of them share, as in service.
    for number in range(0 if case.depth else -1, rounds):
        # Greedy, so that every server does the same work.
        questions = [next(requests).asked_with(temperature=0) for _ in range(case.concurrency)]
        first = number % len(contenders)
        for each in (*contenders[first:], *contenders[:first]):
            reporter.progress(title_of(case, work), max(number, 0), rounds)
            try:
                if each.name not in heat.faults:
                    turn = each.time_together(questions)
                    heat.turns[each.name] += [turn] * (number >= 0)
            except Failure as failure:
                heat.faults[each.name] = failure.cause
    return heat


def warm_up(contender: Contender) -> None:
    """Some servers load the model only when they are first asked."""
    try:
        contender.time_together([Question(chat_request(INSTRUCTION, 8))])
    except Failure as failure:
        raise Failure(f"{contender.name}: {failure.cause}", failure.fix) from None


def title_of(case: Case, work: Work | None) -> str:
    what = work.name if work and case.depth is None else f"prompts of about {case.depth} tokens"
    return what + (f", {case.concurrency} at once" if case.concurrency > 1 else "")


def _made_up(case: Case) -> Iterator[Question]:
    dice, words = random.Random(), max(1, int(((case.depth or 0) - FRAME_TOKENS) / TOKENS_PER_WORD))
    while True:
        # The very first words differ each time, so that no prompt cache helps.
        yield Question(chat_request(f"{texts.shuffled(words, dice)}\n\n{INSTRUCTION}", ANSWER_TOKENS, _nonce(dice)))


def _nonce(dice: random.Random) -> str:
    return f"{texts.shuffled(3, dice)} {dice.randrange(1000)}"


def _of_work(work: Work) -> Iterator[Question]:
    # From a random place, since a server that was asked the same a moment ago remembers it.
    start = random.randrange(len(work.questions))
    while True:
        yield from work.questions[start:] + work.questions[:start]
