"""The door as a process: its ports, the agent's questions, and making way for a newer door.

To upgrade, it forks. The child finishes the open requests, and the parent, whose pid the
supervisor knows, becomes the new program with the same listening sockets.
"""

import asyncio
import json
import logging
import os
import resource
import signal
import socket
import ssl
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import astuple
from functools import partial
from pathlib import Path

from aiohttp import web

from llamawright.agent.door.folder import CERTIFICATE, CONTROL_SOCKET, ROUTES, Folder
from llamawright.agent.door.table import Greeting, Listener, Routes, digest_of
from llamawright.agent.store import codec
from llamawright.door import proxy, visit
from llamawright.door.call import Door
from llamawright.door.dispatch import Dispatcher
from llamawright.door.prompts.saving import SavedPrompts
from llamawright.door.usage import Counts

INHERITED = "LLAMAWRIGHT_SOCKETS"
CONTROL = Listener("", 0)  # stands for the agent's socket
BACKLOG = 4096
KEEP_ALIVE = 600  # seconds
SECONDS_FOR_IDLE_CLIENTS = 10  # a connection that is closed as it is being used loses a request
LONGEST_HEADER = 32 << 10


def main() -> None:
    os.umask(0o077)
    logging.disable()  # aiohttp's lines can quote a request
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that an earlier door leaves no zombie
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    inherited = {
        Listener(*listener): socket.socket(fileno=descriptor)
        for descriptor, *listener in json.loads(os.environ.get(INHERITED, "[]"))
    }
    loop = asyncio.new_event_loop()
    process = Process(Folder(Path()), Path(sys.argv[0]).name, inherited)
    try:
        loop.run_until_complete(process.serve())
    except OSError as error:
        sys.exit(f"The door cannot start: {error}")
    if os.fork():  # between two runs of the loop, which then knows nothing of it
        process.become_the_next()
    loop.set_default_executor(ThreadPoolExecutor())  # the old one's threads were not copied
    loop.run_until_complete(process.finish())
    os._exit(0)


class Process:
    def __init__(
        self, folder: Folder, program: str, sockets: dict[Listener, socket.socket]
    ) -> None:
        self._folder = folder
        self._program = program
        self._sockets = sockets
        self._listening: dict[Listener, asyncio.Server] = {}
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._digest = ""
        self._is_over = asyncio.Event()
        self._is_stopping = False

    async def serve(self) -> None:
        """Serve until the table names another program, or the door hands over or is stopped."""
        await self.start()
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._begin_to_stop)
        await self._is_over.wait()
        loop.remove_signal_handler(signal.SIGTERM)  # a second one ends it at once
        await self.door.prompts.close()
        if self._is_stopping:
            signal.raise_signal(signal.SIGTERM)

    def _begin_to_stop(self) -> None:
        self._is_stopping = True
        self.stop_listening()
        self._is_over.set()

    async def start(self) -> None:
        folder = self._folder
        for each in (folder.used, folder.resent, folder.samples):
            with suppress(OSError):
                each.mkdir(exist_ok=True)
        text, table = self._read_the_table()
        session = proxy.new_session()
        dispatcher, counts = Dispatcher(folder, table, session), Counts(folder.own)
        prompts = SavedPrompts(dispatcher, session, counts)
        self.door = Door(folder, session, dispatcher, counts, prompts)
        self._control = web.Server(self._answer_the_agent, access_log=None)
        self._public = web.Server(
            partial(visit.handle, self.door),
            handler_cancellation=True,
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=KEEP_ALIVE,
            max_field_size=LONGEST_HEADER,
        )
        await self._follow(text, table)

    def become_the_next(self) -> None:
        for each in self._sockets.values():
            each.set_inheritable(True)
        sockets = [[each.fileno(), *astuple(listener)] for listener, each in self._sockets.items()]
        command = [sys.executable, "-I", "-S", self.door.dispatcher.table.program]
        os.execve(command[0], command, {INHERITED: json.dumps(sockets)})

    async def finish(self) -> None:
        """Take no new connection, and end once those that are open have been served."""
        self.door.is_leaving = True
        self.stop_listening()
        last_request = time.monotonic()
        while True:
            await asyncio.sleep(0.1)  # first, for a connection that was just accepted
            with suppress(OSError, ValueError, TypeError):
                text, table = self._read_the_table()
                if digest_of(text) != self._digest:
                    self._digest = digest_of(text)
                    self.door.dispatcher.follow(table)
            if self.door.open_requests:
                last_request = time.monotonic()
            elif (
                not self._public.connections
                or time.monotonic() - last_request > SECONDS_FOR_IDLE_CLIENTS
            ):
                return

    def stop_listening(self) -> None:
        for listener in list(self._sockets):
            self._close(listener)

    async def _answer_the_agent(self, request: web.BaseRequest) -> web.Response:
        dispatcher = self.door.dispatcher
        fault = ""
        match request.path.split("/")[1:]:
            case ["comes-first", loaded, newcomer]:
                return web.json_response(dispatcher.comes_first(loaded, newcomer))
            case ["settle"]:
                connecting = set(dispatcher.connecting)
                while connecting & dispatcher.connecting:
                    await asyncio.sleep(0.002)
            case ["save-prompts", server]:
                await self.door.prompts.save_before_a_stop(server)
            case ["read-again", server, port, identity]:
                await self.door.prompts.read_again(server, int(port), identity)
            case ["hand-over"]:
                self._is_over.set()
            case ["reload"]:
                fault = await self._reload()
        ports = tuple(listener.port for listener in self._sockets if listener != CONTROL)
        loads = dispatcher.servers.recent_loads()
        greeting = Greeting(self._digest, self._program, ports, loads, fault)
        return web.json_response(greeting, dumps=codec.dumps)

    async def _reload(self) -> str:
        """Return why the table on the disk cannot be followed, if it cannot."""
        before = self.door.dispatcher.table
        try:
            await self._follow(*self._read_the_table())
        except (OSError, ValueError, TypeError) as error:
            await self._listen_on(before.listeners)
            return f"{error}."
        if self.door.dispatcher.table.program != self._program:
            self._is_over.set()
        return ""

    def _read_the_table(self) -> tuple[str, Routes]:
        text = (self._folder.path / ROUTES).read_text()
        return text, codec.decode(Routes, json.loads(text))

    async def _follow(self, text: str, table: Routes) -> None:
        trust = ssl.create_default_context(cadata=table.authorities) if table.authorities else True
        if table.certificate:
            self._tls.load_cert_chain(self._folder.path / CERTIFICATE)
        await self._listen_on(table.listeners)
        self.door.dispatcher.remotes.trust = trust
        self.door.dispatcher.follow(table)
        self.door.prompts.follow(table)
        self._digest = digest_of(text)

    async def _listen_on(self, listeners: tuple[Listener, ...]) -> None:
        for listener in self._sockets.keys() - {*listeners, CONTROL}:
            self._close(listener)
        loop = asyncio.get_running_loop()
        for listener in (*listeners, CONTROL):  # the agent's last, so that an answer means all
            if listener not in self._sockets:
                self._sockets[listener] = self._bind(listener)
            if listener not in self._listening:
                self._listening[listener] = await loop.create_server(
                    self._control if listener == CONTROL else self._public,
                    sock=self._sockets[listener],
                    ssl=self._tls if listener.tls else None,
                    backlog=BACKLOG,
                )

    def _close(self, listener: Listener) -> None:
        if server := self._listening.pop(listener, None):
            server.close()
        self._sockets.pop(listener).close()

    def _bind(self, listener: Listener) -> socket.socket:
        if listener == CONTROL:
            path = self._folder.path / CONTROL_SOCKET
            path.unlink(missing_ok=True)
            return socket.create_server(str(path), family=socket.AF_UNIX)
        # With `reuse_port`, what ik_llama.cpp's connections leave behind does not keep the port.
        return socket.create_server(
            (listener.listen, listener.port),
            family=socket.AF_INET6 if ":" in listener.listen else socket.AF_INET,
            reuse_port=True,
            dualstack_ipv6=listener.listen == "::",
        )
