"""The loader: the little that the door needs done with the agent's rights.

It hears one line on each connection: `load NAME`, `load NAME ahead`, `unload NAME`, `describe`,
`metrics` or `ping`. It never sees a request.
"""

import asyncio
import os
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from ..door import holds, routes, traffic
from ..door.folder import LOADER_SOCKET, ROUTES, Folder
from ..door.table import Local
from ..errors import Failure
from ..jobs.lock import holder_of
from ..operations.describe import describe, metrics_of
from ..spec.request import enter_environment
from ..store import codec
from ..store.applied import setup_or_defaults
from ..store.layout import Layout
from ..store.programs import CANNOT_RUN, LOADER
from ..store.stored import MISSHAPEN
from ..system import archive, libraries
from ..system.files import stamp_of

SECONDS_BETWEEN_ROUNDS = 0.5
SECONDS_BETWEEN_UNLOADS = 60  # for one server, while something keeps it loaded
MOST_AT_ONCE = 4  # each is a process of about 20 MiB


def serve(layout: Layout) -> int:
    if not (layout.door_folder / ROUTES).exists():
        print("The loader has no door yet. Run `llamawright provision`.", file=sys.stderr)
        return CANNOT_RUN
    enter_environment(setup_or_defaults(layout))
    os.chdir(layout.door_folder)
    asyncio.run(Loader(layout).run())
    return 0


def _is_answering(server: Local) -> bool:
    return server.is_loaded() and traffic.has_open_requests(int(server.address.rpartition(":")[2]))


class Loader:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._folder = Folder.of(layout)
        self._room = asyncio.Semaphore(MOST_AT_ONCE)
        self._loads = 0
        self._table: tuple[object, tuple[Local, ...]] | None = None
        self._loaded_since: dict[str, float] = {}
        self._unloads: dict[str, asyncio.Task[None]] = {}
        self._spare: asyncio.subprocess.Process | None = None  # waiting for a server to load
        self._asked_to_go: dict[str, asyncio.Task[str]] = {}

    async def run(self) -> None:
        """Serve until the agent changes. The door asks again for the loads that were under way."""
        agent = stamp_of(self._layout.agent)
        await asyncio.start_unix_server(self._converse, LOADER_SOCKET)
        Path(LOADER_SOCKET).chmod(0o666)  # its folder admits only the door's account
        while stamp_of(self._layout.agent) == agent and not self._should_start_again():
            with suppress(OSError, *MISSHAPEN):  # the watch writes the table again
                holds.clear_stale(self._folder)
                self._unload_the_idle()
                await self._see_to_the_spare()
            await asyncio.sleep(SECONDS_BETWEEN_ROUNDS)
        await self._end_the_spare()
        if self._layout.agent.exists():
            command = archive.command(self._layout.agent, "launch", LOADER)
            os.execv(command[0], command)

    def _should_start_again(self) -> bool:
        is_idle = not self._loads and all(each.done() for each in self._asked_to_go.values())
        return is_idle and libraries.should_start_again(self._layout.root)

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, Failure, *MISSHAPEN):
            answer: object = True
            match (await reader.readline()).decode().split():
                case ["load", name] if name in self._names():
                    answer = await self._load(name, asyncio.create_task(reader.read(1)))
                # No client waits for this one, and a job may be timing a server.
                case ["load", name, "ahead"] if name in self._names():
                    if not holder_of(self._layout):
                        answer = await self._load(name, asyncio.create_task(reader.read(1)))
                case ["unload", name] if name in self._names():
                    if name not in self._asked_to_go or self._asked_to_go[name].done():
                        self._asked_to_go[name] = asyncio.create_task(self._unload_now(name))
                    answer = await self._asked_to_go[name]
                case ["describe"]:
                    answer = await asyncio.to_thread(describe, self._layout)
                case ["metrics"]:
                    answer = await asyncio.to_thread(metrics_of, self._layout)
            writer.write(codec.dumps(answer).encode())
            await writer.drain()

    def _servers(self) -> tuple[Local, ...]:
        """It is asked several times a second, so the table is read only when it has changed."""
        stamp = stamp_of(self._folder.path / ROUTES)
        if self._table is None or self._table[0] != stamp:
            self._table = (stamp, routes.published(self._folder).servers)
        return self._table[1]

    def _names(self) -> list[str]:
        return [server.name for server in self._servers()]

    async def _see_to_the_spare(self) -> None:
        """While a server is unloaded, keep an agent started, so that no client waits for that."""
        servers = self._servers()
        if not any(server.is_unloaded() for server in servers):
            await self._end_the_spare()
        elif self._spare is None and not self._loads and not any(map(_is_answering, servers)):
            self._spare = await self._start("load")  # its start would slow a load or an answer

    async def _end_the_spare(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            await spare.communicate(b"\n")

    async def _start(self, *words: str) -> asyncio.subprocess.Process:
        command = archive.command(self._layout.agent, *words)
        return await asyncio.create_subprocess_exec(*command, stdin=asyncio.subprocess.PIPE)

    def _unload_the_idle(self) -> None:
        now = time.time()
        for server in self._servers():
            if not server.is_loaded():
                self._loaded_since.pop(server.name, None)
                continue
            since = self._loaded_since.setdefault(server.name, now)
            idle_for = now - max(since, traffic.last_use(self._folder, server.name))
            under_way = self._unloads.get(server.name)
            is_under_way = under_way and not under_way.done()
            if server.idle_unload and idle_for >= server.idle_unload and not is_under_way:
                unload = self._unload(server.name, server.idle_unload)
                self._unloads[server.name] = asyncio.create_task(unload)

    async def _unload(self, name: str, idle_unload: int) -> None:
        with suppress(OSError):
            async with self._room:
                if await (await self._start("unload", name)).wait() == 0:
                    return
        await asyncio.sleep(min(idle_unload, SECONDS_BETWEEN_UNLOADS))

    async def _unload_now(self, name: str) -> str:
        """Return why it stays, if it does. One runs for each server, and takes no load's room."""
        command = archive.command(self._layout.agent, "unload", name, "--now")
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        said, _ = await process.communicate()
        if process.returncode == 0:
            return ""
        return said.decode(errors="replace").strip() or f"`{name}` could not be unloaded."

    async def _load(self, name: str, hang_up: "asyncio.Task[bytes]") -> bool:
        """Return whether it was done. The end of its input tells it that nobody waits any more."""
        async with self._room:
            if hang_up.done():
                return False
            process, self._spare = self._spare, None
            self._loads += 1
            try:
                if process is None or process.returncode is not None:
                    process = await self._start("load")
                assert process.stdin
                process.stdin.write(f"{name}\n".encode())
                tell = process.stdin.close
                hang_up.add_done_callback(lambda _: tell())
                return await process.wait() == 0
            finally:
                self._loads -= 1
