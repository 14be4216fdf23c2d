"""A stretch of time in which the host may search unasked, and what disturbs or ends it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from ..host import Host
from ..schedule.calendar import is_within, next_opening
from ..servers import activity, serving
from ..servers.activity import BUSY_CPU_SHARE
from ..store.programs import TRIAL
from ..store.records import Backoff
from ..system import clock, locks
from ..system.load import Bystanders

NIGHT = "04:00-06:00"
DOWNTIME_RETURNS_AFTER = 12 * 3600
IN_USE = "the machine is in use"
LONGEST_WAIT = 60  # seconds, for a server in service to be idle


class Paused(BaseException):
    """The search goes on later. It is no `Exception`, so that nothing takes it for a failure."""

    def __init__(self, reason: str, until: float = 0.0) -> None:
        super().__init__(reason)
        self.reason = reason
        self.until = until


class IdlePeriod:
    def __init__(self, host: Host, backoff: Backoff, minds_other_work: bool) -> None:
        self.host = host
        self.backoff = backoff
        self._minds_other_work = minds_other_work
        if time.time() - clock.believable(backoff.downtime_since) >= DOWNTIME_RETURNS_AFTER:
            backoff.downtime = 0

    def require_the_window(self) -> None:
        _require_hours(self.host.spec.rebuild.window, "it is outside the window")

    def require_leave_to_stop(self) -> None:
        """Unasked, a server is stopped only in the owner's window, or else at night."""
        rebuild = self.host.spec.rebuild
        hours = rebuild.window or (None if rebuild.often_off else NIGHT)
        _require_hours(hours, "it must stop the server for some trials, and does so only in")

    def require_quiet(self, has_had_traffic: bool, others: Bystanders) -> None:
        if has_had_traffic or (self._minds_other_work and others.share() > BUSY_CPU_SHARE):
            raise Paused(IN_USE)

    def note_downtime(self, seconds: float) -> None:
        """Record all that has been spent, so that a new idle period brings no new allowance."""
        if seconds and not self.backoff.downtime:
            self.backoff.downtime_since = time.time()
        self.backoff.downtime = seconds

    def out_of_downtime(self) -> Paused:
        renewal = self.backoff.downtime_since + DOWNTIME_RETURNS_AFTER
        return Paused("its trials have used up `gate.max_downtime`", renewal)


def _require_hours(hours: str | None, reason: str) -> None:
    now = datetime.fromtimestamp(time.time())
    if hours and not is_within(hours, now.time()):
        raise Paused(f"{reason} {hours}", next_opening(hours, now))


class Quiet:
    def __init__(self, host: Host, idle_period: IdlePeriod | None) -> None:
        self.host = host
        self.was_disturbed = False  # in the last block of `watching`
        self._idle_period = idle_period
        self._in_service = serving.running_clients(host)
        self._ours = [host.supervisor.pid(TRIAL), *serving.pids(host)]

    def comes(self) -> bool:
        clients = self._in_service.values()
        came = all(activity.wait_for_idle(self.host, client, LONGEST_WAIT) for client in clients)
        if self._idle_period and not came:
            raise Paused(IN_USE)
        return came

    @contextmanager
    def watching(self) -> Iterator[None]:
        before = activity.snapshot(self._in_service)
        bystanders = Bystanders(self._ours)
        began = time.time()
        yield
        has_moved = activity.snapshot(self._in_service) != before
        self.was_disturbed = has_moved or activity.any_is_busy(before)
        if self._idle_period:
            is_wanted = activity.was_used(self.host, since=began)
            self._idle_period.require_quiet(self.was_disturbed or is_wanted, bystanders)


@contextmanager
def kept(host: Host, idle_period: IdlePeriod | None) -> Iterator[Quiet]:
    """Keep the watch's own requests away for the block."""
    with locks.holding(host.layout.quiet_lock):
        yield Quiet(host, idle_period)
