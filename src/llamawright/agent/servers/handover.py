"""What clients meet while one generation replaces another."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import Failure
from ..host import Host
from ..sizing.copies import two_copies_fit
from ..spec.addresses import Address
from ..store.state import Generation
from ..system.debug_log import log_failure
from ..system.files import is_nearly_full
from ..system.ports import LOOPBACK, free_port
from . import draining, serving, transitions


@contextmanager
def making_way(
    host: Host, name: str, successor: Generation, at_most: float = math.inf
) -> Iterator[bool]:
    """Surround a switch, and yield whether the incumbent's requests have ended.

    Behind a door with room for two copies, the successor serves from the trial's service meanwhile.
    """
    with _bridge(host, name, successor) as detour:
        with draining.emptied(host, name, at_most, detour) as is_empty:
            yield is_empty
        if detour:
            draining.connections_end(host, detour, math.inf)


@contextmanager
def _bridge(host: Host, name: str, successor: Generation) -> Iterator[int | None]:
    if not _can_bridge(host, name, successor):
        yield None
        return
    client = serving.client_at(Address(LOOPBACK, free_port()), successor)
    host.reporter.progress(f"loading {successor.title} beside the incumbent")
    try:
        transitions.start_trial(host, successor, client)
        client.prove()
    except (Failure, OSError) as error:  # requests then wait, and the switch has the last word
        log_failure("the bridge", error)
        transitions.stop_trial(host)
        yield None
        return
    try:
        yield client.port
    except Failure:
        draining.connections_end(host, client.port, draining.BRIEF)
        raise
    finally:
        transitions.stop_trial(host)


def _can_bridge(host: Host, name: str, successor: Generation) -> bool:
    if not serving.is_running(host, name) or is_nearly_full(host.layout.root):
        return False
    both = (host.state.incumbents()[name], successor)
    are_behind_the_door = all(generation.settings.behind_door for generation in both)
    return are_behind_the_door and two_copies_fit(host, name, successor)
