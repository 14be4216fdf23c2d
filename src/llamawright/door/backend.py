"""The backend whose turn a request has: what it is sent, and asking it for tokens."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

import aiohttp

from llamawright.agent.door.table import Local
from llamawright.agent.spec.door_spec import NameSpec
from llamawright.agent.spec.traits import Traits
from llamawright.door import presets, proxy, routing
from llamawright.door.bodies import Body, Outgoing, Piece
from llamawright.door.call import Call
from llamawright.door.dispatch import Grant
from llamawright.door.json_text import Json, encode


class Backend:
    def __init__(self, call: Call, grant: Grant) -> None:
        self._call = call
        self._origin = grant.origin
        self.route = grant.route
        self.server = grant.route if isinstance(grant.route, Local) else None
        self.traits = self.server.traits if self.server else Traits()
        self._is_at_its_own_port = self.server is not None and self.server.own_port == call.port
        self.preset = NameSpec()
        if call.key and not self._is_at_its_own_port:
            self.preset = routing.preset_of(self.route, call.key, call.asked)

    def outgoing(self, path: str, body: Body) -> Outgoing:
        outgoing = Outgoing(path, body)
        if not self._is_at_its_own_port:
            outgoing.model = routing.name_at(self.route, body.model)
        presets.apply(self.preset, outgoing)
        if self.server and self.server.keeps_logit_bias and routing.GENERATING.fullmatch(path):
            outgoing.defaults.setdefault("logit_bias", [])
        return outgoing

    async def send(
        self, path: str, pieces: list[Piece], on_connection: Callable[[], None] = lambda: None
    ) -> aiohttp.ClientResponse:
        call = self._call
        is_read = call.need.is_work or path.endswith("/slots")
        headers = proxy.headers_for(self.route.key if call.key else "", call.request, is_read)
        if path != call.path:  # the body is ours
            headers["Content-Type"] = "application/json"
            headers.popall("Accept", None)
        url = proxy.url_at(self.route, self._origin, call.request, path)
        trust = call.door.dispatcher.remotes.trust
        method = call.request.method
        return await proxy.send(
            call.door.session, method, url, headers, pieces, trust, on_connection
        )

    async def count(self, text: Json) -> int:
        """Count its tokens without keeping them."""
        commas = [part.count(b",") async for part in self._ask("/tokenize", self._text(text))]
        return sum(commas) + 1

    async def tokenise(self, text: Json) -> list[int] | None:
        """Return None if it cannot."""
        with suppress(aiohttp.ClientError, ValueError, LookupError, TypeError):
            answer = await self.read("/tokenize", self._text(text), 16 * text.size + 1024)
            return list(json.loads(answer)["tokens"])
        return None

    def _text(self, text: Json) -> list[Piece]:
        model = routing.name_at(self.route, "")
        return [memoryview(encode({"model": model, "content": text, "add_special": True}))]

    async def read(self, path: str, pieces: list[Piece], most: int) -> bytearray:
        """Keep little more than `most` bytes of the answer."""
        answer = bytearray()
        async for part in self._ask(path, pieces):
            if len(answer) <= most:
                answer += part
        return answer

    async def _ask(self, path: str, pieces: list[Piece]) -> AsyncIterator[bytes]:
        async with await self.send(path, pieces) as answer:
            answer.raise_for_status()
            async for part in answer.content.iter_any():
                yield part
