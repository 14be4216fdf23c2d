"""The door's saved prompts: around each request, while a server is idle, and before it stops."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import aiohttp

from llamawright.agent.door.table import SECONDS_TO_READ_AGAIN, Local, Routes, Saving
from llamawright.agent.door.usage import Request
from llamawright.door import routing
from llamawright.door.bodies import Outgoing
from llamawright.door.dispatch import Dispatcher
from llamawright.door.prompts.cache import Cache, Turn
from llamawright.door.prompts.files import Files, Instruction, Saved
from llamawright.door.prompts.prefixes import Prefixes, Prompt
from llamawright.door.prompts.slots import Slots
from llamawright.door.refusals import Refusal
from llamawright.door.usage import Counts

SECONDS_UNTIL_IDLE = 0.2
SECONDS_BETWEEN_ROUNDS = 20
SECONDS_TO_SAVE_ALL = 10  # the door's unit gives it 15 to stop
LARGEST_INSTRUCTION = 256 << 10  # bytes
MOST_READINGS = 2  # of one instruction, since a client may cut each short
# With `--slot-save-path`, these read and write files. The first two also tell others' text.
SLOT_FILES = re.compile(r"/(list|slots/.+|delete_prompt|rename_prompt)")


def require_no_slot_files(server: Local, path: str, port: int) -> None:
    is_the_owners_affair = server.has_its_own_slot_files and port == server.own_port
    if SLOT_FILES.fullmatch(path) and not is_the_owners_affair:
        message = (
            "Slots hold other clients' text. To save and restore them yourself, "
            "put --slot-save-path in the server's `args`, and use its own port."
        )
        raise Refusal("route_forbidden", message)


class SavedPrompts:
    def __init__(
        self, dispatcher: Dispatcher, session: aiohttp.ClientSession, counts: Counts
    ) -> None:
        self._dispatcher = dispatcher
        self._session = session
        self._counts = counts
        self._files = Files(dispatcher.table)
        self._caches: dict[tuple[str, str], Cache] = {}  # by server and origin
        self._bridges: dict[str, Cache] = {}  # by server: its successor, during a switch
        self._idle_saves: set[asyncio.Task[None]] = set()
        self._readings: Counter[tuple[str, str]] = Counter()  # by file and identity
        self._reading: asyncio.Task[None] | None = None
        self._rounds = asyncio.create_task(self._go_round())
        dispatcher.on_arrival = self._give_way

    def follow(self, table: Routes) -> None:
        self._files.table = table
        earlier, self._caches = self._caches, {}
        for server in table.servers:
            if server.saving:
                place = (server.name, f"http://{server.address}")
                cache = earlier.get(place)
                if cache is None or cache.saving.identity != server.saving.identity:
                    cache = self._new_cache(server, server.saving, place[1])
                cache.saving, cache.slots.key = server.saving, server.key
                self._caches[place] = cache
        self._files.sweep()

    async def before(
        self, server: Local, origin: str, outgoing: Outgoing, key: str, client: str
    ) -> Callable[[Request], None] | None:
        """Make ready for a request. Return what is to be called with its record, once answered."""
        cache = self._cache_at(server.name, origin)
        if cache is None or not routing.GENERATING.fullmatch(outgoing.path):
            return None
        prompt = Prompt(key, client, Prefixes.of(outgoing))
        if bytes(outgoing.body.text_of("cache_prompt")[:5]) == b"false":  # it only takes the slot
            await cache.before(replace(prompt, prefixes=Prefixes((), 0, 0)), lambda: None)
            return None
        turn = await cache.before(prompt, partial(_instruction_in, outgoing, prompt))
        return partial(self._after, cache, turn)

    async def save_before_a_stop(self, name: str) -> None:
        self._give_way()
        for cache in [each for each in self._caches.values() if each.server == name]:
            await cache.save_before_a_stop()

    async def close(self) -> None:
        """Save what only this process knows of, and leave the files to the next door."""
        self._rounds.cancel()
        saves = [self.save_before_a_stop(cache.server) for cache in self._caches.values()]
        self._give_way()
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(asyncio.gather(*saves), SECONDS_TO_SAVE_ALL)
        self._caches, self._bridges = {}, {}

    async def read_again(self, name: str, port: int, identity: str) -> None:
        """Have a server's successor, on that port, read its recurring instructions."""
        server = self._dispatcher.table.named(name)
        if isinstance(server, Local) and server.saving:
            saving = replace(server.saving, identity=identity)
            cache = self._bridges[name] = self._new_cache(
                server, saving, f"http://127.0.0.1:{port}"
            )
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._read_again(cache), SECONDS_TO_READ_AGAIN)

    def _new_cache(self, server: Local, saving: Saving, origin: str) -> Cache:
        def count(event: str) -> None:
            self._counts.add("door_saved_prompts_total", model=server.name, event=event)

        slots = Slots(self._session, origin)
        slots.key = server.key
        return Cache(server.name, saving, slots, self._files, count)

    def _cache_at(self, name: str, origin: str) -> Cache | None:
        bridge = self._bridges.get(name)
        if bridge and bridge.slots.origin == origin:
            return bridge
        return self._caches.get((name, origin))

    def _after(self, cache: Cache, turn: Turn, record: Request) -> None:
        if record.outcome.startswith("status"):  # it was refused
            return
        cache.after(turn, record)
        task = asyncio.create_task(self._save_once_idle(cache))
        self._idle_saves.add(task)
        task.add_done_callback(self._idle_saves.discard)

    async def _save_once_idle(self, cache: Cache) -> None:
        await asyncio.sleep(SECONDS_UNTIL_IDLE)
        await cache.save_while_idle(partial(self._is_idle, cache))
        await cache.vacate_while_idle(partial(self._is_idle, cache))

    def _is_idle(self, cache: Cache) -> bool:
        """Whether no client has it, and the agent is neither timing nor stopping it."""
        dispatcher = self._dispatcher
        server = dispatcher.table.named(cache.server)
        if not isinstance(server, Local) or cache not in self._caches.values():
            return False
        is_ready = dispatcher.servers.address_if_ready(server) == server.address
        return is_ready and not dispatcher.queue.running[server.name]

    async def _go_round(self) -> None:
        while True:
            await asyncio.sleep(SECONDS_BETWEEN_ROUNDS)
            self._files.sweep()
            queue = self._dispatcher.queue
            for cache in list(self._caches.values()):
                is_due = self._of_other_builds(cache) and not queue.running and not queue.waiting
                with suppress(OSError):
                    if is_due and self._is_idle(cache):
                        self._reading = asyncio.create_task(self._read_again(cache, True))
                        await asyncio.wait([self._reading])

    def _give_way(self) -> None:
        if self._reading:
            self._reading.cancel()

    async def _read_again(self, cache: Cache, is_in_service: bool = False) -> None:
        """The files of the build before are kept until the switch has held."""
        identity = cache.saving.identity
        bridge = self._bridges.get(cache.server)
        if is_in_service and bridge and bridge.saving.identity == identity:
            del self._bridges[cache.server]
        for old in self._of_other_builds(cache):
            if is_in_service and self._is_for_its_bridge(old):
                continue
            instruction = self._files.instruction_of(old)
            if instruction and self._readings[old.name, identity] < MOST_READINGS:
                self._readings[old.name, identity] += 1
                if not await cache.read_again(old, instruction):
                    continue
            if is_in_service:
                self._files.drop(old)
                del self._readings[old.name, identity]

    def _of_other_builds(self, cache: Cache) -> list[Saved]:
        its_own = [saved for saved in self._files.saved if saved.server == cache.server]
        others = [saved for saved in its_own if saved.identity != cache.saving.identity]
        return sorted(others, key=lambda saved: saved.used_at, reverse=True)

    def _is_for_its_bridge(self, saved: Saved) -> bool:
        bridge = self._bridges.get(saved.server)
        is_its_own = bridge is not None and bridge.saving.identity == saved.identity
        return is_its_own and not self._files.is_stale(saved)


def _instruction_in(outgoing: Outgoing, prompt: Prompt) -> Instruction | None:
    if len(outgoing.body.data) > LARGEST_INSTRUCTION:
        return None
    body = b"".join(outgoing.pieces()).decode("utf-8-sig", errors="replace")
    return Instruction(outgoing.path, body, prompt.prefixes)
