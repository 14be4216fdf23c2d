"""The host's own servers: seeing when one is ready, and having them loaded and unloaded."""

import asyncio
import time
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

from ..door import holds, routes, traffic
from ..door.folder import Folder
from ..door.routes import Local
from ..spec.addresses import LOOPBACK, Address
from ..store.layout import Layout
from ..system import archive
from .web import Refusal

SECONDS_BETWEEN_LOOKS = 0.03
SECONDS_BETWEEN_ERRANDS = 3  # for one server, while something keeps it from being loaded
SECONDS_BETWEEN_UNLOADS = 60
PROMPT_ANSWER = 1


class Gone(Exception):
    """The server is no longer one of the door's."""


class Servers:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._folder = Folder.of(layout)
        self._errands: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._loaded_since: dict[str, float] = {}

    async def address_when_ready(self, name: str) -> str:
        while True:
            server = routes.published(self._folder).named(name)
            if not isinstance(server, Local):
                raise Gone
            if server.stopped:
                raise Refusal("model_stopped", f"`{name}` was stopped by its owner.")
            if address := await self._address_if_ready(server):
                return address
            await asyncio.sleep(SECONDS_BETWEEN_LOOKS)

    def unload_the_idle(self) -> None:
        now = time.time()
        for server in routes.published(self._folder).servers:
            if server.stopped or Path(server.unloaded_mark).exists():
                self._loaded_since.pop(server.name, None)
                continue
            since = self._loaded_since.setdefault(server.name, now)
            idle_for = now - max(since, traffic.last_use(self._folder, server.name))
            if server.idle_unload and idle_for >= server.idle_unload:
                pause = min(server.idle_unload, SECONDS_BETWEEN_UNLOADS)
                self._send_errand("unload", server.name, pause)

    async def _address_if_ready(self, server: Local) -> str | None:
        hold = holds.hold_on(self._folder, server.name)
        if hold.waits:
            return None
        if Path(server.unloaded_mark).exists():
            self._send_errand("load", server.name, SECONDS_BETWEEN_ERRANDS)
            return None
        address = str(Address(LOOPBACK, hold.detour)) if hold.detour else server.address
        is_ready = await _takes_requests(address)
        return address if is_ready and holds.hold_on(self._folder, server.name) == hold else None

    def _send_errand(self, verb: str, name: str, pause: float) -> None:
        """Run the agent for that, unless it already runs, or has just done so in vain."""
        running = self._errands.get((verb, name))
        if running is None or running.done():
            self._errands[verb, name] = asyncio.create_task(self._run(verb, name, pause))

    async def _run(self, verb: str, name: str, pause: float) -> None:
        command = archive.command(self._layout.agent, verb, name)
        with suppress(OSError):
            errand = await asyncio.create_subprocess_exec(*command)
            if await errand.wait() == 0:
                return
        await asyncio.sleep(pause)


async def _takes_requests(address: str) -> bool:
    """One that is slow to say is at work, and a request can as well wait in its own queue."""
    where = urlsplit(f"//{address}")
    try:
        reader, writer = await asyncio.open_connection(where.hostname, where.port)
    except OSError:
        return False
    try:
        writer.write(b"GET /health HTTP/1.1\r\nHost: door\r\nConnection: close\r\n\r\n")
        status_line = await asyncio.wait_for(reader.readline(), PROMPT_ANSWER)
    except asyncio.TimeoutError:
        return True
    except OSError:
        return False
    finally:
        writer.close()
    return status_line.split()[1:2] == [b"%d" % HTTPStatus.OK]
