"""Letting one host try a rebuild before the rest."""

import threading
import time
from collections.abc import Sequence

GRACE_SECONDS = 3  # for a host that was named earlier to answer, and so to be the one


class Canary:
    """Each host calls `wait_for_turn` once it is ready, and `leave` however it ends."""

    def __init__(self, names: Sequence[str]) -> None:
        self._queue = list(names)
        self._ready: set[str] = set()
        self._trying: str | None = None
        self._proved = False
        self._rejected_by: str | None = None
        self._changed = threading.Condition()
        self._grace_ends = time.monotonic() + GRACE_SECONDS

    def wait_for_turn(self, name: str) -> str | None:
        """Returns the host whose rejection holds this one back, if there is one."""
        with self._changed:
            self._ready.add(name)
            while not (self._proved or self._rejected_by):
                if self._trying is None and self._next() == name:
                    self._trying = name
                    break
                self._changed.wait(0.2)
            return self._rejected_by

    def leave(self, name: str, promoted: bool = False, rejected: bool = False) -> None:
        """A host with neither, as one that had nothing to do, has proved nothing: the next one tries."""
        with self._changed:
            self._queue.remove(name)
            if self._trying == name:
                self._trying, self._proved, self._rejected_by = None, promoted, name if rejected else None
            self._changed.notify_all()

    def _next(self) -> str:
        return next(name for name in self._queue if name in self._ready or time.monotonic() < self._grace_ends)
