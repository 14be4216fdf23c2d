"""Timing trials in the gaps between clients' requests. A client freezes them at once."""

import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ..errors import Inconclusive
from ..host import Host
from ..servers import serving, trials
from ..servers.activity import BUSY_CPU_SHARE, Clients
from ..system import locks
from ..system.load import Bystanders
from .idle_period import IN_USE, IdlePeriod, Paused

SECONDS_BETWEEN_LOOKS = 0.02
LONGEST_WAIT = 180  # seconds without a gap, after which the trials give their memory back
# An interruption blurs a time by a fraction of a second. A long request is timed all the same, or
# a regular client would put it off for ever.
SECONDS_FOR_AN_INTERRUPTION = 5
MOST_SHARED_IN_A_ROW = 3  # samples


class NoGap(Inconclusive):
    """Clients kept a search by hand waiting for too long."""


@dataclass
class Stopwatch:
    """It stands still while the trials are frozen."""

    frozen_for: float = 0.0
    interruptions: int = 0
    is_spoilt: bool = False

    def __call__(self) -> float:
        return time.perf_counter() - self.frozen_for


class Gaps:
    def __init__(
        self, host: Host, idle_period: IdlePeriod | None, pids: Sequence[int], is_a_turn: bool
    ) -> None:
        """In a turn, the trial is in a server's place, so only its end lets a client in."""
        self._host = host
        self._idle_period = idle_period
        self._pids = pids
        self._is_a_turn = is_a_turn
        self._clients = Clients(host)
        self._ours = [*pids, *serving.pids(host)]
        self._has_given_up = False
        self._shared_in_a_row = 0

    def wait(self) -> None:
        if not self._comes():
            raise self._no_gap()

    @contextmanager
    def timing(self) -> Iterator[Stopwatch]:
        """Wait for a gap, and say afterwards whether the block's times are spoilt."""
        self.wait()
        stopwatch = Stopwatch()
        is_done = threading.Event()
        guard = threading.Thread(target=self._guard, args=(stopwatch, is_done), daemon=True)
        with locks.holding(self._host.layout.quiet_lock):  # which keeps the watch's requests away
            self._clients.forget()
            bystanders = Bystanders(self._ours)
            began = stopwatch()
            guard.start()
            try:
                yield stopwatch
            finally:
                is_done.set()
                guard.join()
                if self._has_given_up:
                    raise self._no_gap() from None
            was_missed = self._clients.have_come(look_now=True)
        is_blurred = stopwatch() - began < SECONDS_FOR_AN_INTERRUPTION * stopwatch.interruptions
        stopwatch.is_spoilt = self._was_shared(bystanders) or was_missed or is_blurred

    def _guard(self, stopwatch: Stopwatch, is_done: threading.Event) -> None:
        while not is_done.wait(SECONDS_BETWEEN_LOOKS):
            if not self._clients.have_come():
                continue
            trials.signal_trials(self._pids, signal.SIGSTOP)
            frozen_at = time.perf_counter()
            try:
                self._has_given_up = not self._comes()
            finally:
                stopwatch.frozen_for += time.perf_counter() - frozen_at
                stopwatch.interruptions += 1
                next_signal = signal.SIGKILL if self._has_given_up else signal.SIGCONT
                trials.signal_trials(self._pids, next_signal)

    def _comes(self) -> bool:
        """Return once no client is at work. False if the trials should end, and free the memory."""
        deadline = time.monotonic() + LONGEST_WAIT
        while self._clients.are_at_work():
            is_in_the_way = self._is_a_turn or self._clients.want_a_load()
            if (self._idle_period and is_in_the_way) or time.monotonic() > deadline:
                return False
            time.sleep(5 * SECONDS_BETWEEN_LOOKS)
        self._clients.forget()
        return True

    def _was_shared(self, bystanders: Bystanders) -> bool:
        """Whether other programs spoilt the sample. If they go on, the search pauses."""
        minds_them = self._idle_period and self._idle_period.minds_other_work
        is_shared = bool(minds_them) and bystanders.share() > BUSY_CPU_SHARE
        self._shared_in_a_row = self._shared_in_a_row + 1 if is_shared else 0
        if self._shared_in_a_row >= MOST_SHARED_IN_A_ROW:
            raise Paused(IN_USE)
        return is_shared

    def _no_gap(self) -> BaseException:
        if self._idle_period:
            return Paused(IN_USE)
        cause = f"Clients left no gap to measure in for {LONGEST_WAIT} s."
        return NoGap(
            cause, "Run `llamawright tune` again when the server is less busy: it resumes."
        )
