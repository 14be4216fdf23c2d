"""Whether now is a good time for a rebuild that nobody asked for."""

import time
from datetime import datetime

from ..hardware.gpu import read_gpus
from ..hardware.software import driver_awaiting_reboot
from ..host import Host
from ..launcher import features_lost
from ..servers import serving
from ..state import LastRun
from ..system.files import read_text
from .calendar import is_within

BUSY_CPU_SHARE = 0.25
BUSY_GPU_PERCENT = 20
SECONDS_BETWEEN_LOOKS = 15
LONGEST_REST_HOURS = 7 * 24

Ticks = tuple[int, int]  # idle, and in all


def reason_to_wait(host: Host, may_watch: bool = True) -> str | None:
    """Say why not now. Finding out whether a machine is idle takes `idle_for`, if `may_watch`."""
    settings = host.spec.rebuild
    if driver := driver_awaiting_reboot():
        return f"the driver {driver} is installed but not loaded until the next reboot"
    if resting := _reason_to_rest(host.state.last_run):
        return resting
    if _is_down_until_rebuilt(host):
        return None
    if settings.window and not is_within(settings.window, datetime.now().time()):
        return f"it is outside the window {settings.window}"
    if settings.often_off and may_watch and _is_in_use(host):
        return "the machine is in use"
    return None


def _reason_to_rest(last: LastRun | None) -> str | None:
    """Back off, since hourly checks must not mean a compile, an outage and a message every hour."""
    if last is None or last.setbacks <= 1:
        return None
    hours = min(2**last.setbacks, LONGEST_REST_HOURS)
    rested = datetime.fromtimestamp(last.at + 3600 * hours)
    if datetime.now() >= rested:
        return None
    return f"{last.setbacks} runs in a row reached no verdict, so it rests until {rested:%F %R}"


def _is_down_until_rebuilt(host: Host) -> bool:
    return any(features_lost(generation.build) for generation in host.state.incumbents().values())


def _is_in_use(host: Host) -> bool:
    """Watch for `idle_for`, and stop at the first sign of use."""
    host.reporter.progress("seeing whether the machine stays idle")
    servers = serving.running_clients(host)
    at_first = serving.activity(servers)
    ticks = _cpu_ticks()
    deadline = time.monotonic() + host.spec.rebuild.idle_for
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(SECONDS_BETWEEN_LOOKS, max(left, 1)))
        earlier = ticks
        ticks = _cpu_ticks()
        if _busy_share(earlier, ticks) > BUSY_CPU_SHARE:
            return True
        if serving.any_is_busy(at_first) or serving.activity(servers) != at_first:
            return True
        if any(card.busy_percent > BUSY_GPU_PERCENT for card in read_gpus()):
            return True
    return False


def _cpu_ticks() -> Ticks:
    ticks = [int(word) for word in read_text("/proc/stat").split()[1:8]]
    return ticks[3], sum(ticks)


def _busy_share(earlier: Ticks, later: Ticks) -> float:
    idle = later[0] - earlier[0]
    in_all = later[1] - earlier[1]
    return 1 - idle / max(1, in_all)
