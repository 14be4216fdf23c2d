"""A stretch of time in which the host may search unasked, and what ends it."""

import time
from datetime import datetime

from ..host import Host
from ..schedule.calendar import is_within, next_opening
from ..schedule.timing import BUSY_CPU_SHARE
from ..store.records import Rest
from ..system import clock
from ..system.load import Bystanders

NIGHT = "04:00-06:00"
DOWNTIME_RETURNS_AFTER = 12 * 3600
IN_USE = "the machine is in use"


class Paused(BaseException):
    """The search goes on later. It is no `Exception`, so that nothing takes it for a failure."""

    def __init__(self, reason: str, until: float = 0.0) -> None:
        super().__init__(reason)
        self.reason = reason
        self.until = until


class Spell:
    def __init__(self, host: Host, rest: Rest, minds_other_work: bool) -> None:
        self.host = host
        self.rest = rest
        self._minds_other_work = minds_other_work
        if time.time() - clock.believable(rest.downtime_since) >= DOWNTIME_RETURNS_AFTER:
            rest.downtime = 0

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
        """Record all that has been spent, so that a new spell brings no new allowance."""
        if seconds and not self.rest.downtime:
            self.rest.downtime_since = time.time()
        self.rest.downtime = seconds

    def out_of_downtime(self) -> Paused:
        renewal = self.rest.downtime_since + DOWNTIME_RETURNS_AFTER
        return Paused("its trials have used up `gate.max_downtime`", renewal)


def _require_hours(hours: str | None, reason: str) -> None:
    now = datetime.fromtimestamp(time.time())
    if hours and not is_within(hours, now.time()):
        raise Paused(f"{reason} {hours}", next_opening(hours, now))
