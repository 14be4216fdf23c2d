"""Replaying a year, and cutting it down to the fewest events that break the same promise.

Hypothesis would shrink a year too, but it takes thousands of tries, and each try takes seconds.
"""

import tempfile
from pathlib import Path

from tests.year.promises import Broken
from tests.year.year import new_year

LINES_OF_STORY = 60


def replay(folder, kind, events):
    """Return the year, and the promise that it broke, if any."""
    with new_year(Path(tempfile.mkdtemp(dir=folder)), kind) as year:
        try:
            for event in events:
                year.happen(*event)
        except Broken as broken:
            return year, broken
    return year, None


def shortest_account(folder, year, broken):
    """Drop ever shorter stretches of the events, so long as the promise stays broken in the same way."""
    size = len(year.events) // 2
    while size:
        before = len(year.events)
        for start in reversed(range(0, before, size)):
            shorter, again = replay(folder, year.kind, year.events[:start] + year.events[start + size :])
            if again and again.gist == broken.gist:
                year, broken = shorter, again
        if size > 1 or len(year.events) == before:
            size = min(size, len(year.events) + 1) // 2
    return "\n".join([str(broken), f"{year.kind}, {year.events}", *year.machine.story[-LINES_OF_STORY:]])
