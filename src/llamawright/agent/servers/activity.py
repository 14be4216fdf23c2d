"""Whether a server, or the machine, is in use, and waiting until it is not."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..door import holds, traffic
from ..door.record import sound_door
from ..errors import Inconclusive
from ..hardware.gpu import read_gpus
from ..host import Host
from ..measure.client import Activity, Client
from ..spec.addresses import addresses_of
from ..system import locks
from ..system.clock import wait_until
from ..system.load import Bystanders
from . import serving, state

BRIEF = 30  # seconds, where the owner is waiting, or a bad build may never finish
INTERRUPT = "To cut its requests after `gate.idle_wait`, run provision or rebuild with --yes."
BUSY_CPU_SHARE = 0.25
BUSY_GPU_PERCENT = 20
SECONDS_BETWEEN_LOOKS = 15


@contextmanager
def emptied(
    host: Host, name: str, at_most: float = math.inf, detour: int | None = None
) -> Iterator[bool]:
    """Yield whether the server's open requests have ended in time.

    For the whole block, new ones wait at the door, or go to the port `detour`.
    """
    door = sound_door(host.layout)
    if door and not detour:
        at_most = min(at_most, door.settings.wait / 2)  # the rest is for what follows
    with holds.holding(host.layout, name, detour):
        yield _requests_end(host, name, at_most)


def require_consent_to_cut(host: Host, cause: str) -> None:
    if not host.consent.interrupt:
        raise Inconclusive(cause, INTERRUPT)
    host.reporter.warn("The server was never idle, so its open requests are cut.")


def connections_end(host: Host, port: int, at_most: float) -> bool:
    def have_ended() -> bool:
        if traffic.has_open_requests(port):
            host.reporter.progress("waiting for open requests to end")
            return False
        return True

    return wait_until(have_ended, min(at_most, host.spec.gate.idle_wait), 0.02)


def _requests_end(host: Host, name: str, at_most: float) -> bool:
    generation = host.state.generation_to_run(name)
    if generation is None or not state.is_running(host, name):
        return True
    if generation.settings.behind_door:
        return connections_end(host, addresses_of(generation.settings).process.port, at_most)
    return wait_for_idle(host, serving.client_of(generation), at_most)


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
    at_first = snapshot(servers)
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        bystanders = Bystanders()
        time.sleep(min(SECONDS_BETWEEN_LOOKS, max(left, 1)))
        if bystanders.share() > BUSY_CPU_SHARE:
            return True
        if traffic.was_used(host.layout, host.state.servers, since=began):
            return True
        if any_is_busy(at_first) or snapshot(servers) != at_first:
            return True
        if any(card.busy_percent > BUSY_GPU_PERCENT for card in read_gpus()):
            return True
    return False


def snapshot(clients: dict[str, Client]) -> dict[str, Activity]:
    return {name: client.activity() for name, client in clients.items()}


def any_is_busy(activities: dict[str, Activity]) -> bool:
    return any(server.busy for server in activities.values())


def wait_for_idle(host: Host, client: Client, at_most: float = math.inf) -> bool:
    """Wait until the server has no request open. Returns whether that came in time."""

    def is_idle() -> bool:
        if client.activity().busy:
            host.reporter.progress("waiting for open requests to end")
            return False
        return True

    return wait_until(is_idle, min(at_most, host.spec.gate.idle_wait))
