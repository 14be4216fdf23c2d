"""What is known of one request, and all that requests share."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import TypeVar

import aiohttp
from aiohttp import web

from llamawright.agent.door.folder import Folder
from llamawright.agent.door.table import Accepted, Route
from llamawright.agent.door.usage import Request
from llamawright.door import proxy, routing, streams
from llamawright.door.bodies import SMALL, Body, Budget, share_of
from llamawright.door.claims import Claimant, Claims
from llamawright.door.descriptions import Descriptions
from llamawright.door.dispatch import Dispatcher
from llamawright.door.prompts.saving import SavedPrompts
from llamawright.door.refusals import Refusal
from llamawright.door.streams import Streams
from llamawright.door.usage import Counts

MIB = 1 << 20
STALLED_AFTER = 20  # seconds, or a quarter of `door.wait`
Response = TypeVar("Response", bound=web.StreamResponse)


@dataclass
class Door:
    folder: Folder
    session: aiohttp.ClientSession
    dispatcher: Dispatcher
    counts: Counts
    prompts: SavedPrompts
    budget: Budget = field(default_factory=Budget)
    descriptions: Descriptions = field(default_factory=Descriptions)
    claims: Claims = field(default_factory=Claims)
    unloads: set[asyncio.Task[str]] = field(default_factory=set)  # that nobody waits for
    streams: Streams = field(default_factory=Streams)
    open_requests: int = 0
    is_leaving: bool = False  # a newer door has its ports


class Call:
    def __init__(self, door: Door, request: web.BaseRequest) -> None:
        self.door = door
        self.request = request
        self.path = routing.plain_path(request.path)
        self.port = int(request.get_extra_info("sockname", ("", 0))[1])
        self.is_a_websocket = request.headers.get("Upgrade", "").lower() == "websocket"
        self.is_reading = request.method in ("GET", "HEAD") and not request.body_exists
        self.need = routing.need_of(request.method, self.path, self.is_a_websocket)
        self.patience = min(STALLED_AFTER, door.dispatcher.table.settings.wait / 4)
        self.began = time.monotonic()
        self.record = Request(time.time())
        self.key: Accepted | None = None
        self.client = ""  # whom it is fair to
        self.body = Body()
        self.has_an_answer = False  # that has begun, and so cannot give way to an error
        self._bytes_held = 0

    @property
    def asked(self) -> str:
        """The model that it names."""
        return self.body.model or self.request.query.get("model", "")

    @property
    def claimant(self) -> Claimant:
        return self.client, self.request.remote or ""

    @property
    def is_ours(self) -> bool:
        return self.request.headers.get("User-Agent") == "llamawright"

    def routes(self) -> list[Route]:
        """Asked again after each wait: a server that is renamed keeps its port."""
        assert self.key
        table = self.door.dispatcher.table
        if owner := table.owner_of(self.port):
            return [owner]
        if self.path in streams.PATHS:
            name = self.door.streams.backend_for(self.request, self.body, self.record.key)
            if name and (route := table.named(name)):
                return [route]
        return routing.backends_for(table, self.key, self.asked, self.request.method, self.path)

    async def read_the_body(self) -> None:
        request = self.request
        if not request.body_exists:
            return
        if request.headers.get("Content-Encoding", "identity").lower() != "identity":
            raise Refusal("unsupported_encoding", "Send the request's body uncompressed.")
        self._make_room(request.content_length or 0)
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        data = bytearray()
        while not request.content.at_eof():
            data += request.content.read_nowait() or await proxy.in_time(
                request.content.readany(), self.patience
            )
            self._make_room(len(data))
        self.body = Body.parse(data, request.headers.get("Content-Type", ""))

    def forget_the_body(self) -> None:
        self.body = Body(model=self.body.model)
        self.door.budget.give_back(self.client, self._bytes_held)
        self._bytes_held = 0

    def dressed(self, response: Response) -> Response:
        """Add the headers that every answer has."""
        if response.prepared:
            return response
        if origin := self.request.headers.get("Origin"):
            response.headers["Access-Control-Allow-Origin"] = origin
            response.headers["Access-Control-Allow-Credentials"] = "true"
            response.headers["Access-Control-Expose-Headers"] = proxy.ANSWERED_BY
            response.headers.add("Vary", "Origin")
        response.headers["Server"] = "llamawright"
        if self.door.is_leaving:
            response.force_close()
        return response

    def _make_room(self, size: int) -> None:
        settings = self.door.dispatcher.table.settings
        if size > settings.max_body * MIB:
            message = f"The request is over {settings.max_body} MiB. Raise `door.max_body`."
            raise Refusal("request_too_large", message)
        self.reserve(size)

    def reserve(self, size: int) -> None:
        """Count it as holding that many bytes in all, until it forgets its body."""
        if size > max(SMALL, self._bytes_held):
            settings = self.door.dispatcher.table.settings
            limits = (settings.bodies_limit * MIB, settings.max_body * MIB)
            if size > share_of(*limits):
                message = "The request takes too much memory to translate. Raise `door.max_bodies`."
                raise Refusal("request_too_large", message)
            self.door.budget.take(self.client, size - self._bytes_held, *limits)
            self._bytes_held = size
