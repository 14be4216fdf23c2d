"""Letting one host try a rebuild before the rest."""

import threading
import time
from collections.abc import Sequence

GRACE_SECONDS = 3  # for a host that was named earlier to answer, and so to be the one
POLL_SECONDS = 0.2  # nothing announces the end of the grace


class Canary:
    """Holds the other hosts back until one has promoted or rejected the rebuild.

    Each host calls `wait_for_turn` once it is ready, and `leave` however it ends.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._queue = list(names)
        self._ready: set[str] = set()
        self._trying: str | None = None
        self._proved = False
        self._rejected_by: str | None = None
        self._changed = threading.Condition()
        self._grace_ends = time.monotonic() + GRACE_SECONDS

    def wait_for_turn(self, name: str) -> str | None:
        """Wait until this host may rebuild, or return the host whose rejection holds it back."""
        with self._changed:
            self._ready.add(name)
            while not (self._proved or self._rejected_by):
                if self._trying is None and self._next() == name:
                    self._trying = name
                    break
                self._changed.wait(POLL_SECONDS)
            return self._rejected_by

    def leave(self, name: str, promoted: bool = False, rejected: bool = False) -> None:
        """Record how a host ended.

        One with neither verdict, as one that had nothing to do, has proved nothing: the next tries.
        """
        with self._changed:
            self._queue.remove(name)
            if self._trying == name:
                self._trying = None
                self._proved = promoted
                self._rejected_by = name if rejected else None
            self._changed.notify_all()

    def _next(self) -> str:
        """The host to try next: the first named, or after the grace, the first that is ready."""
        if time.monotonic() < self._grace_ends:
            return self._queue[0]
        return next(name for name in self._queue if name in self._ready)
