"""A hard limit on a stretch of code, whatever it is waiting for."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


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
