"""The keeper as a process: its socket, and making way for a new agent."""

import asyncio
import os
import resource
import sys
from contextlib import closing, suppress
from http import HTTPStatus
from pathlib import Path

from ..door.folder import KEEPER_SOCKET, ROUTES
from ..errors import as_failure
from ..spec.request import enter_environment
from ..store.applied import setup_or_defaults
from ..store.layout import Layout
from ..store.programs import CANNOT_RUN
from ..system import archive
from ..system.files import stamp_of
from . import pages
from .desk import Desk, Waiter
from .web import Asked, Refusal, Reply, read_request

SECONDS_BETWEEN_ROUNDS = 1
BACKLOG = 1024


def keep(layout: Layout) -> int:
    if not (layout.door_folder / ROUTES).exists():
        print("The keeper has no door yet: provision the host.", file=sys.stderr)
        return CANNOT_RUN
    enter_environment(setup_or_defaults(layout))
    os.chdir(layout.door_folder)  # a socket's path may have only 108 bytes
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    asyncio.run(Keeper(layout).run())
    return 0


class Keeper:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.desk = Desk(layout)

    async def run(self) -> None:
        """Serve until the agent changes. nginx asks again for the requests that were waiting."""
        agent = stamp_of(self.layout.agent)
        await asyncio.start_unix_server(self._converse, KEEPER_SOCKET, backlog=BACKLOG)
        Path(KEEPER_SOCKET).chmod(0o666)  # its folder admits only the door's account
        while stamp_of(self.layout.agent) == agent:
            with suppress(OSError, ValueError):  # the watch writes the routes again
                self.desk.servers.unload_the_idle()
            await asyncio.sleep(SECONDS_BETWEEN_ROUNDS)
        if self.layout.agent.exists():
            command = archive.command(self.layout.agent, "launch", "keeper")
            os.execv(command[0], command)

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
            answer = asyncio.create_task(self._answer(await read_request(reader)))
            hang_up = asyncio.create_task(_hang_up(reader))
            await asyncio.wait([answer, hang_up], return_when=asyncio.FIRST_COMPLETED)
            hang_up.cancel()
            if not answer.cancel():
                writer.write(answer.result().encoded())
                await writer.drain()

    async def _answer(self, asked: Asked) -> Reply:
        try:
            if asked.method == "WAIT":
                return await self.desk.attend_to(_waiter_of(asked))
            if asked.path == "/ping":
                return Reply()
            page = pages.metrics if asked.path == "/metrics" else pages.status
            return await asyncio.to_thread(page, self.layout, pages.tally_of(self.desk))
        except Exception as error:
            print(as_failure(error), file=sys.stderr)
            message = "The keeper of the door failed. Its log says why."
            return Refusal("door_failed", message, HTTPStatus.INTERNAL_SERVER_ERROR).reply()


async def _hang_up(reader: asyncio.StreamReader) -> None:
    with suppress(OSError):
        await reader.read()


def _waiter_of(asked: Asked) -> Waiter:
    headers = asked.headers
    return Waiter(
        headers["x-door-model"], int(headers["x-door-port"]), int(headers["x-door-sends"])
    )
