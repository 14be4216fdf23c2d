"""Sending one request on: its turn in the queue, its backend's answer, and trying again."""

import asyncio
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import aiohttp
from aiohttp import web

from llamawright.agent.door.table import MOST_SENDS, Local, RemoteRoute, Route
from llamawright.agent.door.usage import Request
from llamawright.door import proxy, routing
from llamawright.door.apis import Api, Chunks
from llamawright.door.backend import Backend
from llamawright.door.bodies import Outgoing
from llamawright.door.call import MIB, Call
from llamawright.door.dispatch import Away, Grant, Rerouted
from llamawright.door.prompts.saving import require_no_slot_files
from llamawright.door.queue import Ticket
from llamawright.door.refusals import Refusal
from llamawright.door.routing import Need
from llamawright.door.usage import Meter

SAMPLES_KEPT = 128
LARGEST_SAMPLE = 32 << 10
NOT_NOW = (502, 503, 504)


class Failed(Exception):
    """A backend took the request, and did not begin to answer."""


class NotThere(Exception):
    """A backend did not take the request."""


class Sending:
    def __init__(self, call: Call, api: Api) -> None:
        self.call = call
        self.api = api
        self.claim = api.claim
        self.door = call.door
        self.dispatcher = call.door.dispatcher
        self.record = call.record
        self.ticket = Ticket(call.client, call.key.priority if call.key else "normal", call.began)
        self._on_answer: Callable[[Request], None] | None = None

    async def glance_at(self, server: Local) -> web.StreamResponse | None:
        """Send it with no turn in the queue. None if the server does not answer."""
        with suppress(Failed, NotThere):
            return await self._send(Grant(server, f"http://{server.address}"))
        return None

    async def pass_on(self) -> web.StreamResponse:
        call, ticket = self.call, self.ticket
        ticket.takes_a_slot = call.need is Need.SLOT
        ticket.conversation = call.body.conversation
        ticket.is_a_later_turn = call.body.is_a_later_turn
        fallback = None
        failures: list[Route] = []
        since = call.began
        while len(failures) < MOST_SENDS:
            routes = call.routes() if fallback is None else [self._named(fallback)]
            routes = [route for route in routes if route not in failures] or routes
            self.record.model = routes[0].name
            routes = self.api.able(routes)
            try:
                grant = await self._admission(routes, since)
                return await self._send(grant, is_a_repeat=grant.route in failures)
            except (Rerouted, NotThere):
                continue
            except Failed:
                failures.append(grant.route)
                fallback = self._fallback_of(routes) or fallback
            except Away:
                if (fallback := self._fallback_of(routes)) is None:
                    raise
            finally:
                self.dispatcher.release(ticket)
            since = time.monotonic()
        message = f"`{self.record.model}` failed {MOST_SENDS} times at this request."
        raise Refusal("model_failed", message)

    async def _before_work(self, server: Local, origin: str, outgoing: Outgoing) -> None:
        """A request for work has its turn, and goes to that server next, just as `outgoing` is."""
        self._note_use(server)
        key, client = self.call.key.name if self.call.key else "", self.call.client
        self._on_answer = await self.door.prompts.before(server, origin, outgoing, key, client)

    def _after_work(self, server: Local, origin: str) -> None:
        """Its answer has ended, whole or not, and is counted in `record`. It still has its turn."""
        self._note_use(server)
        if self._on_answer:
            self._on_answer(self.record)

    async def _admission(self, routes: list[Route], since: float) -> Grant:
        is_work = self.call.need.is_work
        if is_work and isinstance(routes[0], Local):
            self._note_use(routes[0])
        return await self.dispatcher.admission(self.ticket, routes, is_work, since, self.record)

    def _note_use(self, server: Local) -> None:
        self.dispatcher.servers.note_use(server)
        if not self.call.is_ours:
            self.door.claims.note(server.name, self.call.claimant, self.claim)
            self.door.claims.last_name[server.name] = self.call.asked

    def _named(self, name: str) -> Route:
        if route := self.dispatcher.table.named(name):
            return route
        raise Refusal("model_unavailable", f"`{name}` is no longer served here.")

    def _fallback_of(self, routes: list[Route]) -> str | None:
        remotes = [route for route in routes if isinstance(route, RemoteRoute) and route.fallback]
        if len(remotes) < len(routes):
            return None
        self.door.counts.add("door_fallbacks_total", model=remotes[0].name)
        return remotes[0].fallback

    async def _send(self, grant: Grant, is_a_repeat: bool = False) -> web.StreamResponse:
        route = grant.route
        self.record.model = route.name
        repeat_mark = self.door.folder.resent / route.name
        if is_a_repeat and isinstance(route, Local):  # so that the watch counts one crash
            with suppress(OSError):
                repeat_mark.touch()
        if self.call.is_a_websocket:
            return await self._join_websockets(grant)
        backend = Backend(self.call, grant)
        while True:
            sent_at = time.monotonic()
            answer = await self._ask(backend, grant.origin)
            if isinstance(answer, web.Response):
                with self._answering(answer.status, Meter()):
                    return answer
            async with answer:
                if is_a_repeat and isinstance(route, Local):
                    with suppress(OSError):
                        repeat_mark.unlink()
                if self.call.path.endswith("/slots") and answer.status == 200:
                    return await proxy.slots_without_text(route, answer)
                with self._reaching(route):
                    error = b"" if answer.ok else await proxy.start_of(answer)
                if not (error and self.api.sends_again(error, backend)):
                    return await self._relay(grant, answer, error, sent_at)
                self.dispatcher.connecting.add(self.ticket)  # the server is still in use

    async def _ask(self, backend: Backend, origin: str) -> aiohttp.ClientResponse | web.Response:
        route = backend.route
        outgoing = await self.api.outgoing(backend)
        if isinstance(outgoing, web.Response):
            return outgoing
        if isinstance(route, Local):
            require_no_slot_files(route, outgoing.path, self.call.port)
        if self.call.need.is_work and isinstance(route, Local):
            await self._before_work(route, origin, outgoing)
        with self._reaching(route):
            has_connected = partial(self.dispatcher.connecting.discard, self.ticket)
            answer = await backend.send(outgoing.path, outgoing.pieces(), has_connected)
        if answer.status in NOT_NOW:
            answer.close()
            self._doubt(route)
            raise Failed
        if isinstance(route, Local) and answer.status == 200:
            self._keep_a_sample(route, outgoing)
        return answer

    @contextmanager
    def _reaching(self, route: Route) -> Iterator[None]:
        try:
            yield
        except aiohttp.ClientError as error:
            self._doubt(route)
            is_refused = isinstance(error, aiohttp.ClientConnectorError)
            raise (NotThere if is_refused and isinstance(route, Local) else Failed) from None

    async def _relay(
        self, grant: Grant, answer: aiohttp.ClientResponse, start: bytes, sent_at: float
    ) -> web.StreamResponse:
        call, route = self.call, grant.route
        rewriting = self.api.rewriting(answer.status)
        self.api = Api(call)
        call.forget_the_body()  # it is never sent again
        if call.need.is_work and answer.ok:
            self.door.streams.note(call.request, self.record.key, route.name)
        meter = Meter()
        chunks = self._metered(proxy.after(start, answer.content.iter_any()), meter, sent_at)
        response = call.dressed(proxy.response_for(route, answer))
        try:
            with self._answering(answer.status, meter):
                if rewriting:
                    response.headers.popall("Content-Length", None)
                    response.headers.update(rewriting.headers)
                    response.headers["Content-Type"] = rewriting.content_type
                    chunks = await proxy.begun(rewriting.rewrite(chunks))
                call.has_an_answer = True
                await proxy.relay(chunks, call.request, response, call.patience)
        finally:
            answer.close()
            if call.need.is_work:
                self.record.seconds = time.monotonic() - call.began
                meter.fill_in(self.record, route.speed if isinstance(route, Local) else None)
                if isinstance(route, Local):
                    self._after_work(route, grant.origin)
        return response

    async def _metered(self, chunks: Chunks, meter: Meter, sent_at: float) -> Chunks:
        try:
            async for chunk in chunks:
                if self.record.first_token is None:
                    self.record.first_token = time.monotonic() - sent_at
                meter.see(chunk)
                yield chunk
        except aiohttp.ClientError:
            raise Refusal("model_failed", "The model's answer broke off.") from None

    @contextmanager
    def _answering(self, status: int, meter: Meter) -> Iterator[None]:
        """Decide the outcome of a request whose answer begins."""
        self.door.counts.answering[meter] = self.record.model
        outcome = "answered" if status < 400 else f"status {status}"
        try:
            yield
        except BaseException as error:
            # A client may hang up at the last event, without waiting for the end of the body.
            if isinstance(error, Refusal) or not meter.saw_the_end:
                outcome = "hung up" if isinstance(error, asyncio.CancelledError) else "cut"
            raise
        finally:
            del self.door.counts.answering[meter]
            self.record.outcome = outcome

    async def _join_websockets(self, grant: Grant) -> web.StreamResponse:
        route, request = grant.route, self.call.request
        offered = request.headers.get("Sec-WebSocket-Protocol", "").replace(",", " ").split()
        largest = self.dispatcher.table.settings.max_body * MIB
        with self._reaching(route):
            try:
                theirs = await self.door.session.ws_connect(
                    proxy.url_at(route, grant.origin, request, self.call.path),
                    headers=proxy.headers_for(route.key, request, is_read=True),
                    protocols=offered,
                    ssl=self.dispatcher.remotes.trust,
                    max_msg_size=largest,
                )
            except aiohttp.WSServerHandshakeError as error:
                why = f"it answers {error.status}"
                message = f"`{route.name}` has no WebSocket at that path: {why}."
                raise Refusal("bad_request", message) from None
        async with theirs:
            self.dispatcher.connecting.discard(self.ticket)
            chosen = [theirs.protocol] if theirs.protocol else []
            ours = web.WebSocketResponse(protocols=chosen, max_msg_size=largest, compress=False)
            await ours.prepare(request)
            self.call.has_an_answer = True
            # A client that hangs up has ended it as well as one that says goodbye.
            with self._answering(ours.status, Meter()), suppress(asyncio.CancelledError):
                await proxy.relay_messages(ours, theirs, self.call.patience)
        return ours

    def _doubt(self, route: Route) -> None:
        if isinstance(route, Local):
            self.dispatcher.servers.doubt(route)
        else:
            self.dispatcher.remotes.doubt(route)

    def _keep_a_sample(self, server: Local, outgoing: Outgoing) -> None:
        """Only of requests that the server took, since a search fails on one that it refuses."""
        is_wanted = (
            server.sampled and routing.CHAT.fullmatch(outgoing.path) and not self.call.is_ours
        )
        if is_wanted and len(outgoing.body.data) <= LARGEST_SAMPLE:
            with suppress(OSError):
                path = self.door.folder.samples / f"{server.name}.{random.randrange(SAMPLES_KEPT)}"
                path.write_bytes(b"".join(outgoing.pieces()))
