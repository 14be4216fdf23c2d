"""The history as one HTML page, which loads nothing and runs nothing."""

import math
import time
from dataclasses import dataclass

from llamawright.agent.history import Run
from llamawright.agent.measure.phases import PHASES, Phase
from llamawright.config import templates
from llamawright.display.timeline import Moment, by_server
from llamawright.display.views import day, speeds_text

MOST_MARKS = 120  # on one chart; more would be a smear
ROUND_NUMBERS = (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10)


@dataclass(frozen=True)
class Mark:
    x: float  # both in percent, from the top left
    y: float
    moment: Moment


@dataclass(frozen=True)
class Chart:
    phase: Phase
    top: float
    first: float
    last: float
    path: str  # of the speed in service, which changes in steps
    marks: list[Mark]


def page(hosts: dict[str, list[Run] | str]) -> str:
    """Each host with its runs, or with why they could not be had."""
    now = time.time()
    return templates.render(
        templates.environment(autoescape=True, day=day, speeds=speeds_text),
        "report.html.j2",
        now=now,
        hosts={name: runs if isinstance(runs, str) else by_server(runs) for name, runs in hosts.items()},
        charts_of=lambda moments: [chart for phase in PHASES if (chart := _chart(moments, phase, now))],
    )


def _chart(moments: list[Moment], phase: Phase, now: float) -> Chart | None:
    if not (measured := [each for each in moments if each.speeds.get(phase, 0) > 0]):
        return None
    first, last = measured[0].run.at, max(now, measured[-1].run.at)
    top = _rounded_up(1.05 * max(each.speeds[phase] for each in measured))
    marks = [
        Mark(
            round(100 * (each.run.at - first) / (last - first or 1), 2),
            round(100 * (1 - each.speeds[phase] / top), 2),
            each,
        )
        for each in measured
    ]
    steps = [mark for mark in marks if mark.moment.moved]
    path = f"M{steps[0].x} {steps[0].y}{''.join(f'H{each.x}V{each.y}' for each in steps[1:])}H100" if steps else ""
    marks.sort(key=lambda mark: abs(mark.moment.change.get(phase, 2) - 1))  # the largest changes are kept
    return Chart(phase, top, first, last, path, marks[-MOST_MARKS:])


def _rounded_up(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(value))
    return next(each * unit for each in ROUND_NUMBERS if each * unit >= value)
