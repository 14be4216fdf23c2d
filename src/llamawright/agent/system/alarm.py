"""A hard limit on a stretch of code, whatever it is waiting for."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


class Expired(BaseException):
    """Not an `Exception`, so that nothing on the way out mistakes it for a failure of its own."""


@contextmanager
def alarm(seconds: float) -> Iterator[None]:
    def ring(*_: object) -> NoReturn:
        raise Expired

    earlier = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.001))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
