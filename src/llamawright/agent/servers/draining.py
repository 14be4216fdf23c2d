"""Letting a server finish its requests. Behind a door, no new one reaches it meanwhile."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from ..door import holds, traffic
from ..door.record import sound_door
from ..errors import Inconclusive
from ..host import Host
from ..spec.addresses import addresses_of
from ..system.clock import wait_until
from . import serving

BRIEF = 30  # seconds, where the owner is waiting, or a bad build may never finish
INTERRUPT = "To cut its requests after `gate.idle_wait`, run provision or rebuild with --yes."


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
    if generation is None or not serving.is_running(host, name):
        return True
    if generation.settings.behind_door:
        return connections_end(host, addresses_of(generation.settings).process.port, at_most)
    return serving.wait_for_idle(host, serving.client_of(generation), at_most)
