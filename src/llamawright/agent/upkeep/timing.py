"""Whether now is a good time for a rebuild that nobody asked for."""

import time
from datetime import datetime

from ..generations import serving
from ..hardware.gpu import read_gpus
from ..hardware.software import driver_awaiting_reboot
from ..host import Host
from ..launcher import features_lost, slot_of
from ..system.files import read_text
from .calendar import is_within
from .triggers import Due

BUSY_CPU, BUSY_GPU_PERCENT = 0.25, 20
GLANCE_SECONDS = 15
REST_AFTER_NO_VERDICT = 6 * 3600


def reason_to_wait(host: Host, due: list[Due]) -> str | None:
    settings, last = host.spec.rebuild, host.state.last_run
    if driver := driver_awaiting_reboot():
        return f"the driver {driver} is installed but not loaded until the next reboot"
    if _is_urgent(host):
        return None
    if stopped := [each.wanted.name for each in due if host.supervisor.stopped_by_owner(slot_of(each.wanted.name))]:
        return f"the server `{stopped[0]}` was stopped by hand"
    if settings.window and not is_within(settings.window, datetime.now().time()):
        return f"it is outside the window {settings.window}"
    if not settings.often_off:
        return None
    # Such a host checks every hour, which must not mean a failure and a message every hour.
    if last and last.verdict in ("failed", "inconclusive") and time.time() < last.at + REST_AFTER_NO_VERDICT:
        return "the last attempt was only hours ago"
    return "the machine is in use" if not host.arguments.dry and _is_in_use(host) else None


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
