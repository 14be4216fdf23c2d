"""When the host may search unasked, and for how long it may stop a server."""

import time
from datetime import datetime

from ..host import Host
from ..schedule.calendar import is_within, next_opening
from ..store.records import Backoff
from ..system import clock

NIGHT = "04:00-06:00"
DOWNTIME_RETURNS_AFTER = 12 * 3600
IN_USE = "the machine is in use"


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
        self.minds_other_work = minds_other_work
        if time.time() - clock.believable(backoff.downtime_since) >= DOWNTIME_RETURNS_AFTER:
            backoff.downtime = 0

    def require_the_window(self) -> None:
        _require_hours(self.host.spec.rebuild.window, "it is outside the window")

    def require_leave_to_stop(self) -> None:
        """Unasked, a server is stopped only in the owner's window, or else at night."""
        rebuild = self.host.spec.rebuild
        hours = rebuild.window or (None if rebuild.often_off else NIGHT)
        _require_hours(hours, "it must stop the server for some trials, and does so only in")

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
