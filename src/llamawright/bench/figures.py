"""From a heat's timings to figures with intervals, and ratios to the first contender."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from llamawright.agent.measure import ratios
from llamawright.agent.measure.ratios import Ratio
from llamawright.bench.rounds import Heat, Turn

# Each gives 0 where a server's answer does not tell.
METRICS: dict[str, Callable[[Turn], float]] = {
    "prompt": lambda turn: sum(each.prompt_tokens for each in turn) / max(each.first for each in turn),
    "generation": lambda turn: statistics.mean(each.generation_speed for each in turn),
    "first_token": lambda turn: statistics.mean(each.first for each in turn),
    "latency": lambda turn: statistics.mean(each.total for each in turn),
    "throughput": lambda turn: sum(each.tokens for each in turn) / max(each.total for each in turn),
}
SAME_WORK = 0.1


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
    sound = {name: turns for name, turns in heat.turns.items() if name not in heat.faults}
    first = sound.get(next(iter(heat.turns)), [])
    return {
        name: _figures(turns, [] if turns is first else first) if name in sound else Figures(fault=heat.faults[name])
        for name, turns in heat.turns.items()
    }


def did_the_same_work(figures: dict[str, Figures]) -> bool:
    lengths = [each.answer_tokens for each in figures.values() if not each.fault]
    return not lengths or max(lengths) <= min(lengths) * (1 + SAME_WORK)


def _figures(turns: list[Turn], first: list[Turn]) -> Figures:
    timings = [timing for turn in turns for timing in turn]
    figures = Figures(
        prompt_tokens=statistics.mean(each.prompt_tokens for each in timings),
        answer_tokens=statistics.mean(each.tokens for each in timings),
        right=sum(each.right is True for each in timings),
        checked=sum(each.right is not None for each in timings),
    )
    for name, metric in METRICS.items():
        if values := [metric(turn) for turn in turns if metric(turn) > 0]:
            figures.values[name] = ratios.estimate(values)
        pairs = [(metric(ours), metric(theirs)) for ours, theirs in zip(turns, first, strict=False)]
        if relative := [ours / theirs for ours, theirs in pairs if ours > 0 and theirs > 0]:
            figures.ratios[name] = ratios.estimate(relative)
    return figures
