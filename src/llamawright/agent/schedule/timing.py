"""Whether now is a good time for a rebuild that nobody asked for."""

import time
from datetime import datetime

from ..door import traffic
from ..hardware.gpu import read_gpus
from ..hardware.software import driver_awaiting_reboot
from ..host import Host
from ..servers import serving
from ..store.state import LastRun
from ..system import clock, locks
from ..system.load import Bystanders
from .calendar import is_within

BUSY_CPU_SHARE = 0.25
BUSY_GPU_PERCENT = 20
SECONDS_BETWEEN_LOOKS = 15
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


def is_in_use(host: Host, seconds: float) -> bool:
    """Watch for that long, and stop at the first sign of use."""
    with locks.holding(host.layout.quiet_lock):
        return _shows_use(host, seconds)


def _shows_use(host: Host, seconds: float) -> bool:
    host.reporter.progress("seeing whether the machine stays idle")
    began = time.time()
    if traffic.was_used(host.layout, host.state.servers, since=began - seconds):
        return True
    servers = serving.running_clients(host)
    at_first = serving.activity(servers)
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        bystanders = Bystanders()
        time.sleep(min(SECONDS_BETWEEN_LOOKS, max(left, 1)))
        if bystanders.share() > BUSY_CPU_SHARE:
            return True
        if traffic.was_used(host.layout, host.state.servers, since=began):
            return True
        if serving.any_is_busy(at_first) or serving.activity(servers) != at_first:
            return True
        if any(card.busy_percent > BUSY_GPU_PERCENT for card in read_gpus()):
            return True
    return False
