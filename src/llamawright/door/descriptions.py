"""The loader's description of the host. However many pages are open, it is seldom asked."""

import asyncio
import math
import time
from contextlib import suppress

from llamawright.agent.door.description import Description, News
from llamawright.agent.door.table import Local
from llamawright.agent.store import codec
from llamawright.door.dispatch import Dispatcher

FRESH_FOR = 15  # seconds
FRESH_WHILE_LOADING = 1
PATIENCE = 10
SILENT = News(
    "the door's loader does not answer", detail="See why with `llamawright logs --loader`."
)


class Descriptions:
    def __init__(self) -> None:
        self._asking = asyncio.Lock()
        self._last = Description()
        self._signs: object = None
        self._fresh_until = -math.inf

    def doubt(self) -> None:
        self._signs = None

    async def latest(self, door: Dispatcher) -> Description:
        """Ask again after a while, or as soon as the door can see that something has changed."""
        async with self._asking:
            signs = (door.table, list(map(Local.is_loaded, door.table.servers)))
            if signs != self._signs or time.monotonic() > self._fresh_until:
                self._last, self._signs = await _ask(door), signs
                is_loading = any(each.state == "loading" for each in self._last.servers.values())
                fresh_for = FRESH_WHILE_LOADING if is_loading else FRESH_FOR
                self._fresh_until = time.monotonic() + fresh_for
            return self._last


async def _ask(door: Dispatcher) -> Description:
    with suppress(asyncio.TimeoutError, TypeError):  # an earlier loader has another form
        if answer := await asyncio.wait_for(door.servers.ask_the_loader("describe"), PATIENCE):
            return codec.decode(Description, answer)
    return Description(alerts=[SILENT])
