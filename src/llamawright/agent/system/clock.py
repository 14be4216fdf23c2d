"""Stored times, which may have been written while the clock was wrong."""

import time

SLACK = 3600  # seconds, by which a clock may be put back in the ordinary way


def is_in_the_future(moment: float) -> bool:
    return moment > time.time() + SLACK


def believable(moment: float) -> float:
    """Return a time that has passed. One that is still to come counts as long ago."""
    return 0 if is_in_the_future(moment) else moment
