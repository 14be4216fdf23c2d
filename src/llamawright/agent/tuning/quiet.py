"""Noticing what disturbs a lap: a client of the servers in service, or other work."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..door import traffic
from ..host import Host
from ..servers import serving
from ..store.programs import TRIAL
from ..system import locks
from ..system.load import Bystanders
from .spell import IN_USE, Paused, Spell

LONGEST_WAIT = 60  # seconds, for a server in service to be idle


class Quiet:
    def __init__(self, host: Host, spell: Spell | None) -> None:
        self.host = host
        self.was_disturbed = False  # in the last block of `watching`
        self._spell = spell
        self._in_service = serving.running_clients(host)
        self._ours = [host.supervisor.pid(TRIAL), *serving.pids(host)]

    def comes(self) -> bool:
        clients = self._in_service.values()
        came = all(serving.wait_for_idle(self.host, client, LONGEST_WAIT) for client in clients)
        if self._spell and not came:
            raise Paused(IN_USE)
        return came

    @contextmanager
    def watching(self) -> Iterator[None]:
        before = serving.activity(self._in_service)
        bystanders = Bystanders(self._ours)
        began = time.time()
        yield
        has_moved = serving.activity(self._in_service) != before
        self.was_disturbed = has_moved or serving.any_is_busy(before)
        if self._spell:
            is_wanted = traffic.was_used(self.host.layout, self.host.state.servers, since=began)
            self._spell.require_quiet(self.was_disturbed or is_wanted, bystanders)


@contextmanager
def kept(host: Host, spell: Spell | None) -> Iterator[Quiet]:
    """Keep the watch's own requests away for the block."""
    with locks.holding(host.layout.quiet_lock):
        yield Quiet(host, spell)
