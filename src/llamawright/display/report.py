"""The history as one HTML page, which loads nothing and runs nothing."""

import html
import math
import re
import time
from dataclasses import dataclass

from llamawright.agent.measure.phases import PHASES, Phase
from llamawright.agent.store.history import Run
from llamawright.config import templates
from llamawright.display.timeline import THE_HOST, Moment, by_server
from llamawright.display.views import day, speeds_text

MOST_MARKS = 120  # on one chart; more would be a smear
HEADROOM = 1.05  # above the highest speed
ROUND_NUMBERS = (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10)


@dataclass(frozen=True)
class Mark:
    x: float  # both in percent, from the top left
    y: float
    moment: Moment


@dataclass(frozen=True)
class Chart:
    phase: Phase
    top: float  # the speed at the upper edge
    first: float  # the times at the left and right edges
    last: float
    path: str  # of the speed in service, which changes in steps
    marks: list[Mark]


def page(hosts: dict[str, list[Run] | str], servers: dict[str, set[str]]) -> str:
    """Render the page. Each host comes with its runs, or with why they could not be had.

    `servers` has those that each host still has. The line of any other ends with its last run.
    """
    now = time.time()
    timelines = {
        name: runs if isinstance(runs, str) else by_server(runs) for name, runs in hosts.items()
    }
    return templates.render(
        templates.environment(autoescape=True, day=day, speeds=speeds_text, code=_with_code),
        "report.html.j2",
        now=now,
        hosts=timelines,
        is_gone=lambda host, server: server not in {*servers[host], THE_HOST},
        charts_of=lambda moments, is_gone=False: _charts(
            moments, moments[-1].run.at if is_gone else now
        ),
    )


def _with_code(text: str) -> str:
    """Escape a message, and set as code what it has between backticks."""
    return re.sub("`([^`\n]+)`", r"<code>\1</code>", html.escape(text))


def _charts(moments: list[Moment], now: float) -> list[Chart]:
    """One chart for each phase that was ever measured."""
    charts = []
    for phase in PHASES:
        measured = [moment for moment in moments if moment.speeds.get(phase, 0) > 0]
        if measured:
            charts.append(_chart(measured, phase, now))
    return charts


def _chart(moments: list[Moment], phase: Phase, now: float) -> Chart:
    first = moments[0].run.at
    last = max(now, moments[-1].run.at)
    span = (last - first) or 1
    fastest = max(moment.speeds[phase] for moment in moments)
    top = _rounded_up(HEADROOM * fastest)
    marks = []
    for moment in moments:
        x = 100 * (moment.run.at - first) / span
        y = 100 * (1 - moment.speeds[phase] / top)
        marks.append(Mark(round(x, 2), round(y, 2), moment))
    path = _stepped_path([mark for mark in marks if mark.moment.moved])
    marks.sort(key=lambda mark: _importance(mark.moment, phase))
    return Chart(phase, top, first, last, path, marks[-MOST_MARKS:])


def _stepped_path(marks: list[Mark]) -> str:
    """An SVG path that stays level from each mark to the next, and on to the right edge."""
    if not marks:
        return ""
    start, *later = marks
    steps = "".join(f"H{mark.x}V{mark.y}" for mark in later)
    return f"M{start.x} {start.y}{steps}H100"


def _importance(moment: Moment, phase: Phase) -> float:
    """How far the speed changed. A moment with nothing to compare with counts as a doubling."""
    return abs(moment.change.get(phase, 2) - 1)


def _rounded_up(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(value))
    return next(number * unit for number in ROUND_NUMBERS if number * unit >= value)
