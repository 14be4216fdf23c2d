"""Whether now is a good time for a rebuild that nobody asked for."""

import time
from datetime import datetime

from ..hardware.software import driver_awaiting_reboot
from ..host import Host
from ..servers.activity import is_in_use
from ..store.state import LastRun
from ..system import clock
from .calendar import is_within

LONGEST_BACKOFF_HOURS = 7 * 24


def reason_to_wait(host: Host, may_watch: bool = True, is_urgent: bool = False) -> str | None:
    """Say why not now. Finding out whether a machine is idle takes `idle_for`, if `may_watch`."""
    settings = host.spec.rebuild
    if driver := driver_awaiting_reboot():
        return f"the driver {driver} is installed but not loaded until the next reboot"
    if is_urgent:
        return None
    if backing_off := _reason_to_back_off(host.state.last_run):
        return backing_off
    now = datetime.fromtimestamp(time.time())
    if settings.window and not is_within(settings.window, now.time()):
        return f"it is outside the window {settings.window}"
    if settings.often_off and may_watch:
        return "the machine is in use" if is_in_use(host, settings.idle_for) else None
    return None


def _reason_to_back_off(last: LastRun | None) -> str | None:
    """Back off, since hourly checks must not mean a compile and an outage every hour."""
    if last is None or last.setbacks <= 1:
        return None
    hours = min(2**last.setbacks, LONGEST_BACKOFF_HOURS)
    ends_at = clock.believable(last.at) + 3600 * hours
    if time.time() >= ends_at:
        return None
    end = datetime.fromtimestamp(ends_at)
    return f"{last.setbacks} runs in a row reached no verdict, so it waits until {end:%F %R}"
