"""The host's own servers: seeing when one is ready, and asking the loader for one that is not."""

import asyncio
import json
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import aiohttp

from llamawright.agent.door.folder import LOADER_SOCKET, Folder
from llamawright.agent.door.table import LOADS_COUNT_FOR, Local, Routes

PROMPT_ANSWER = aiohttp.ClientTimeout(total=1)
SECONDS_BETWEEN_PROBES = 0.01
PROBES_IN_A_ROW = 20  # before the queue is asked whether anybody still waits
SECONDS_BETWEEN_LOADS = 1  # for one server, while something keeps it from being loaded
FAILURE_STANDS_FOR = 120  # seconds, in which its callers cost no other server its place
# A server that was just loaded stays, while it is in use, for a few times what its load took.
TURN_IN_LOADS = 3
LONGEST_TURN = 60
STILL_IN_USE = 1  # seconds after a request, where its clients come back as soon as that


class Servers:
    def __init__(
        self,
        folder: Folder,
        table: Routes,
        session: aiohttp.ClientSession,
        on_news: Callable[[], None],
    ) -> None:
        self.table = table
        self.made_way: dict[str, str] = {}  # for each that a swap unloaded, who has its place
        self.loads: dict[str, asyncio.Task[None]] = {}
        self._folder = folder
        self._session = session
        self._on_news = on_news
        self._answering: dict[str, str] = {}  # the address at which each was last seen ready
        self._probes: dict[str, asyncio.Task[None]] = {}
        self._turn_ends: dict[str, float] = {}
        self._used_at: dict[str, float] = {}
        self._ended_at: dict[str, float] = {}
        self._is_asked_in_runs: dict[str, bool] = {}
        self._loaded_at: deque[float] = deque()

    def is_held(self, server: Local) -> bool:
        return None in self._folder.holds_on(server.name)

    def failure_of(self, server: Local) -> str:
        """Return why its last load failed, if that was just now."""
        mark = Path(server.unloaded_mark)
        with suppress(OSError):
            if 0 <= time.time() - mark.stat().st_mtime < FAILURE_STANDS_FOR:
                return mark.read_text(errors="replace")
        return ""

    def address_if_ready(self, server: Local) -> str | None:
        holds = self._folder.holds_on(server.name)
        if server.stopped or None in holds or server.is_unloaded():
            if not server.is_loaded():
                self.doubt(server)
            return None
        address = f"127.0.0.1:{holds[0]}" if holds else server.address
        if self._answering.get(server.name) == address:
            return address
        if server.name not in self._probes or self._probes[server.name].done():
            self._probes[server.name] = asyncio.create_task(self._probe(server.name, address))
        return None

    def doubt(self, server: Local) -> None:
        self._answering.pop(server.name, None)

    def load_only(self, wanted: Collection[str]) -> None:
        """Hanging up on the loader tells it that nobody waits any more."""
        for name in self.loads.keys() - set(wanted):
            self.loads.pop(name).cancel()
        for name in wanted:
            if name not in self.loads or self.loads[name].done():
                self.loads[name] = asyncio.create_task(self._load(name))

    async def load(self, name: str, is_a_guess: bool = False) -> None:
        before = self._unloaded()
        try:
            await self.ask_the_loader(f"load {name} ahead" if is_a_guess else f"load {name}")
        finally:
            self._note_who_made_way(name, before, self._unloaded())

    async def unload(self, server: Local) -> str:
        """Free its memory once its open requests have ended. Return why it stays, if it does."""
        if not server.is_loaded():
            return ""
        refusal = await self.ask_the_loader(f"unload {server.name}")
        self.doubt(server)
        return refusal if isinstance(refusal, str) else "The door's loader does not answer."

    def note_a_load(self, name: str, seconds: float) -> None:
        now = time.monotonic()
        self._turn_ends[name] = now + min(LONGEST_TURN, TURN_IN_LOADS * seconds)
        self._loaded_at.append(now)

    def note_use(self, server: Local) -> None:
        self._used_at[server.name] = time.monotonic()
        with suppress(OSError):  # a full disk must not cost a request
            (self._folder.used / server.name).touch()

    def idle_for(self, server: Local) -> float:
        now = time.monotonic()
        return now - self._used_at.get(server.name, now)

    def note_an_arrival(self, names: Collection[str]) -> None:
        for name in self._ended_at.keys() & set(names):
            self._is_asked_in_runs[name] = self._has_just_answered(name)

    def note_an_end(self, name: str) -> None:
        self._ended_at[name] = time.monotonic()
        self.made_way.pop(name, None)

    def _has_just_answered(self, name: str) -> bool:
        return time.monotonic() - self._ended_at.get(name, -STILL_IN_USE) < STILL_IN_USE

    def has_its_turn(self, name: str, is_running: bool) -> bool:
        expects_more = self._is_asked_in_runs.get(name, False) and self._has_just_answered(name)
        return (is_running or expects_more) and time.monotonic() < self._turn_ends.get(name, 0)

    def recent_loads(self) -> int:
        while self._loaded_at and time.monotonic() - self._loaded_at[0] > LOADS_COUNT_FOR:
            self._loaded_at.popleft()
        return len(self._loaded_at)

    async def ask_the_loader(self, line: str) -> Any:
        """Return None if it does not answer."""
        with suppress(OSError, ValueError):
            path = self._folder.path / LOADER_SOCKET
            reader, writer = await asyncio.open_unix_connection(path)
            with closing(writer):
                writer.write(f"{line}\n".encode())
                return json.loads(await reader.read())
        return None

    def _unloaded(self) -> set[str]:
        return {server.name for server in self.table.servers if server.is_unloaded()}

    def _note_who_made_way(self, newcomer: str, before: set[str], after: set[str]) -> None:
        """Whoever had made way for one that has now gone waits for the newcomer's place."""
        gone = after - before
        earlier = {name: newcomer if to in gone else to for name, to in self.made_way.items()}
        everyone = earlier | dict.fromkeys(gone, newcomer)
        self.made_way = {name: to for name, to in everyone.items() if name in after and name != to}

    async def _load(self, name: str) -> None:
        await self.load(name)
        self._on_news()
        await asyncio.sleep(SECONDS_BETWEEN_LOADS)

    async def _probe(self, name: str, address: str) -> None:
        for _ in range(PROBES_IN_A_ROW):
            if await self._is_ready(name, address):
                self._answering[name] = address
                self._on_news()
                return
            await asyncio.sleep(SECONDS_BETWEEN_PROBES)

    async def _is_ready(self, name: str, address: str) -> bool:
        try:
            async with self._session.get(
                f"http://{address}/health", timeout=PROMPT_ANSWER
            ) as answer:
                return answer.status == 200
        except asyncio.TimeoutError:
            # It is at work, and a request can as well wait there. But ik_llama.cpp is as silent
            # while it loads, and the length of that sets the length of its turn.
            return name not in self.loads
        except aiohttp.ClientError:
            return False
