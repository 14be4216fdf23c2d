"""From a heat's timings to figures with intervals, and ratios to the first contender."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from llamawright.agent.measure import ratios
from llamawright.agent.measure.ratios import Ratio
from llamawright.bench.rounds import Heat, Turn

SAME_WORK = 0.1  # the share by which answers may differ in length


def _prompt_speed(turn: Turn) -> float:
    if not all(timing.counts_cached for timing in turn):
        return 0
    tokens = sum(timing.prompt_tokens for timing in turn)
    seconds = max(timing.first for timing in turn)
    return tokens / seconds


def _throughput(turn: Turn) -> float:
    tokens = sum(timing.tokens for timing in turn)
    seconds = max(timing.total for timing in turn)
    return tokens / seconds


# Each gives 0 where a server's answer does not tell.
METRICS: dict[str, Callable[[Turn], float]] = {
    "prompt": _prompt_speed,
    "generation": lambda turn: statistics.mean(timing.generation_speed for timing in turn),
    "first_token": lambda turn: statistics.mean(timing.first for timing in turn),
    "latency": lambda turn: statistics.mean(timing.total for timing in turn),
    "throughput": _throughput,
}


@dataclass
class Figures:
    values: dict[str, Ratio] = field(default_factory=dict)
    ratios: dict[str, Ratio] = field(default_factory=dict)  # to the first contender, round by round
    prompt_tokens: float = 0.0
    answer_tokens: float = 0.0
    right: int = 0
    checked: int = 0
    fault: str | None = None


def figures_of(heat: Heat) -> dict[str, Figures]:
    """Each contender's figures. There are no ratios if the first one has a fault."""
    first = next(iter(heat.turns))
    figures = {}
    for name, turns in heat.turns.items():
        if name in heat.faults:
            figures[name] = Figures(fault=heat.faults[name])
        elif name == first or first in heat.faults:
            figures[name] = _figures(turns, baseline=[])
        else:
            figures[name] = _figures(turns, baseline=heat.turns[first])
    return figures


def did_the_same_work(servers: dict[str, Figures]) -> bool:
    """Whether the answers were of about the same length."""
    lengths = [figures.answer_tokens for figures in servers.values() if not figures.fault]
    return not lengths or max(lengths) <= min(lengths) * (1 + SAME_WORK)


def _figures(turns: list[Turn], baseline: list[Turn]) -> Figures:
    timings = [timing for turn in turns for timing in turn]
    figures = Figures(
        prompt_tokens=statistics.mean(timing.prompt_tokens for timing in timings),
        answer_tokens=statistics.mean(timing.tokens for timing in timings),
        right=sum(1 for timing in timings if timing.right is True),
        checked=sum(1 for timing in timings if timing.right is not None),
    )
    for name, metric in METRICS.items():
        values = [metric(turn) for turn in turns]
        known = [value for value in values if value > 0]
        if known:
            figures.values[name] = ratios.estimate(known)
        pairs = zip(values, map(metric, baseline), strict=False)
        relative = [ours / theirs for ours, theirs in pairs if ours > 0 and theirs > 0]
        if relative:
            figures.ratios[name] = ratios.estimate(relative)
    return figures
