"""Time: doubting a stored moment, waiting for a condition, and a hard limit on a block."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

SLACK = 3600  # seconds, by which a clock may be put back in the ordinary way


def is_in_the_future(moment: float) -> bool:
    return moment > time.time() + SLACK


def believable(moment: float) -> float:
    """Return a time that has passed. One that is still to come counts as long ago."""
    return 0 if is_in_the_future(moment) else moment


def span_text(seconds: int) -> str:
    """A length of time, in the largest unit that tells it exactly."""
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        count, rest = divmod(seconds, length)
        if count and not rest:
            return f"{count} {unit}{'s' if count > 1 else ''}"
    return f"{seconds} s"


def wait_until(condition: Callable[[], bool], timeout: float, interval: float = 0.05) -> bool:
    """Wait for the condition to hold, and return whether it did in time."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(interval)
    return True


class Expired(BaseException):
    """The time is up. It is no `Exception`, so that no handler on the way out takes it for one."""


@contextmanager
def alarm(seconds: float) -> Iterator[None]:
    """Raise `Expired` inside the block once it has run for that long."""

    def ring(*_: object) -> NoReturn:
        raise Expired

    earlier = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.001))  # 0 would switch it off
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
