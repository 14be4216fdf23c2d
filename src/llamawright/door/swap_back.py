"""Loading a server again in a pause, if it made way for another and is likely to be asked next."""

import asyncio
import time
from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import pairwise

from llamawright.agent.door.table import Local
from llamawright.door.servers import STILL_IN_USE, Servers

REMEMBERED = 4096  # runs of requests, of all servers together
FEWEST_TIMES = 2
# A wrong guess costs one client about what a right one spares another.
LIKELY = 2 / 3


@dataclass
class Run:
    """Requests for one server, with no pause between them."""

    server: str
    began: float
    ended: float


def is_likely(times: int, chances: int) -> bool:
    return times >= max(FEWEST_TIMES, LIKELY * chances)


def pause_before_a_return(runs: Iterable[Run], loaded: str, displaced: str) -> float | None:
    """Return how long the loaded server must be idle before the other is likely to be next.

    That is judged by who ended its earlier pauses, of those that lasted at least as long.
    """
    both = [run for run in runs if run.server in (loaded, displaced)]
    pauses = sorted(
        (after.began - before.ended, after.server == displaced)
        for before, after in pairwise(both)
        if before.server == loaded and after.began - before.ended > STILL_IN_USE
    )
    returns = sum(is_a_return for _, is_a_return in pauses)
    waited: float = STILL_IN_USE
    for passed, (seconds, is_a_return) in enumerate(pauses):
        if seconds > waited and is_likely(returns, len(pauses) - passed):
            return waited
        returns -= is_a_return
        waited = seconds
    return None


class SwapBack:
    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        self._runs: deque[Run] = deque(maxlen=REMEMBERED)
        self._task: asyncio.Task[None] | None = None
        self._loading = ""

    def note_a_request(self, server: str, began: float) -> None:
        """It has just ended."""
        last = self._runs[-1] if self._runs else None
        if last and last.server == server and began - last.ended <= STILL_IN_USE:
            last.ended = time.monotonic()
        else:
            self._runs.append(Run(server, began, time.monotonic()))

    def begin_a_pause(self) -> None:
        if self._servers.made_way and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._swap_when_due())

    def end_the_pause(self, asked: Collection[str]) -> None:
        if self._task and self._loading not in asked:
            self._task.cancel()
            self._task, self._loading = None, ""

    async def _swap_when_due(self) -> None:
        await asyncio.sleep(STILL_IN_USE)
        ended = {run.server: run.ended for run in self._runs}
        returns = []
        for displaced, loaded in self._servers.made_way.items():
            if pause := pause_before_a_return(self._runs, loaded, displaced):
                returns.append((ended[loaded] + pause, displaced, loaded))
        for due, displaced, loaded in sorted(returns):
            await asyncio.sleep(due - time.monotonic())
            if self._may_swap(displaced, loaded):
                self._loading = displaced
                await self._servers.load(displaced, is_a_guess=True)
                self._loading = ""

    def _may_swap(self, displaced: str, loaded: str) -> bool:
        """Memory that an owner, a client or `idle_unload` has freed stays free."""
        servers, table = self._servers, self._servers.table
        coming, going = table.named(displaced), table.named(loaded)
        if not (isinstance(coming, Local) and isinstance(going, Local)):
            return False
        if not table.settings.swap_back or coming.stopped or servers.failure_of(coming):
            return False
        if coming.idle_unload and servers.idle_for(coming) >= coming.idle_unload:
            return False
        return going.is_loaded() and coming.is_unloaded()
