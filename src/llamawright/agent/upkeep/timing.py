"""Whether now is a good time for a rebuild that nobody asked for."""

import time
from datetime import datetime

from ..hardware.gpu import read_gpus
from ..hardware.software import driver_awaiting_reboot
from ..host import Host
from ..launcher import features_lost
from ..servers import serving
from ..system.files import read_text
from .calendar import is_within

BUSY_CPU, BUSY_GPU_PERCENT = 0.25, 20
GLANCE_SECONDS = 15
LONGEST_REST_HOURS = 7 * 24


def reason_to_wait(host: Host) -> str | None:
    settings, last = host.spec.rebuild, host.state.last_run
    if driver := driver_awaiting_reboot():
        return f"the driver {driver} is installed but not loaded until the next reboot"
    # Checks can come hourly, which must not mean a compile, an outage and a message every hour.
    if last and last.setbacks > 1:
        rested = datetime.fromtimestamp(last.at + 3600 * min(2**last.setbacks, LONGEST_REST_HOURS))
        if datetime.now() < rested:
            return f"{last.setbacks} runs in a row reached no verdict, so it rests until {rested:%F %R}"
    if _is_urgent(host):
        return None
    if settings.window and not is_within(settings.window, datetime.now().time()):
        return f"it is outside the window {settings.window}"
    return "the machine is in use" if settings.often_off and not host.arguments.dry and _is_in_use(host) else None


def _is_in_use(host: Host) -> bool:
    """Watches for `idle_for`, and stops at the first sign of use."""
    host.reporter.progress("seeing whether the machine stays idle")
    servers = serving.running_clients(host)
    requests, ticks = serving.activity(servers), _cpu_ticks()
    deadline = time.monotonic() + host.spec.rebuild.idle_for
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(GLANCE_SECONDS, max(left, 1)))
        (idle_before, total_before), ticks = ticks, _cpu_ticks()
        cpu = 1 - (ticks[0] - idle_before) / max(1, ticks[1] - total_before)
        served = serving.activity(servers) != requests or any(each.busy for each in requests.values())
        if served or cpu > BUSY_CPU or any(card.busy_percent > BUSY_GPU_PERCENT for card in read_gpus()):
            return True
    return False


def _is_urgent(host: Host) -> bool:
    """The server is down until it has been rebuilt."""
    return any(features_lost(generation.build) for generation in host.state.incumbents().values())


def _cpu_ticks() -> tuple[int, int]:
    """Idle, and in all."""
    ticks = [int(word) for word in read_text("/proc/stat").split()[1:8]]
    return ticks[3], sum(ticks)
