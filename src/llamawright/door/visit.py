"""One request, from its headers to the end of its answer."""

import random
import re
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from llamawright.agent.door.folder import Folder
from llamawright.agent.door.table import (
    MOST_SENDS,
    Accepted,
    Description,
    Local,
    RemoteRoute,
    Route,
)
from llamawright.agent.door.usage import Request
from llamawright.agent.errors import trace_of
from llamawright.agent.store import codec
from llamawright.door import keys, page, proxy, routing
from llamawright.door.bodies import SMALL, Body, Budget
from llamawright.door.dispatch import Away, Dispatcher, Grant, Rerouted
from llamawright.door.queue import Ticket
from llamawright.door.refusals import Refusal
from llamawright.door.routing import Need
from llamawright.door.usage import Counts, Meter

MIB = 1 << 20
MOST_HOPS = 4
STALLED_AFTER = 20  # seconds, or a quarter of `door.wait`
SAMPLES_KEPT = 128
LARGEST_SAMPLE = 32 << 10
HEALTH = ("/health", "/v1/health")
MODELS = ("/models", "/v1/models")
PAGES = ("/", "/metrics")
NOT_NOW = (502, 503, 504)


class Failed(Exception):
    """A backend took the request, and did not begin to answer."""


class NotThere(Exception):
    """A backend did not take the request."""


@dataclass
class Door:
    """All that requests share."""

    folder: Folder
    session: aiohttp.ClientSession
    dispatcher: Dispatcher
    counts: Counts
    budget: Budget = field(default_factory=Budget)
    last_model: dict[str, str] = field(default_factory=dict)  # by key
    open_requests: int = 0
    is_leaving: bool = False  # a newer door has its ports

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self.open_requests += 1
        try:
            return await Visit(self, request).run()
        finally:
            self.open_requests -= 1


class Visit:
    def __init__(self, door: Door, request: web.BaseRequest) -> None:
        self.door = door
        self.dispatcher = door.dispatcher
        self.request = request
        self.path = routing.plain_path(request.path)
        self.port = int(request.get_extra_info("sockname", ("", 0))[1])
        self.is_a_websocket = request.headers.get("Upgrade", "").lower() == "websocket"
        self.need = routing.need_of(request.method, self.path, self.is_a_websocket)
        self.patience = min(STALLED_AFTER, door.dispatcher.table.settings.wait / 4)
        self.began = time.monotonic()
        self.record = Request(time.time())
        self.key: Accepted | None = None
        self.client = ""  # whom it is fair to
        self.body = Body()
        self._bytes_held = 0
        self._has_answered = False

    async def run(self) -> web.StreamResponse:
        try:
            return self._dressed(await self._answer())
        except Refusal as refusal:
            return self._refuse(refusal)
        except (proxy.Stalled, ConnectionError, aiohttp.ClientError):
            if not self._has_answered:
                return self._refuse(Refusal("request_timeout", "The request stopped arriving."))
            if self.is_a_websocket or self.record.outcome != "answered":
                self.record.outcome = "cut"
            return self._cut()
        except Exception as error:
            print(trace_of(error), file=sys.stderr)  # with no message, which could quote a request
            failure = Refusal("door_failed", "The door failed. Its log says where.")
            return self._cut() if self._has_answered else self._refuse(failure)
        finally:
            self._forget_the_body()
            if self.key and self.need.is_work:
                self.record.seconds = time.monotonic() - self.began
                self.door.counts.add_request(self.record)

    async def _answer(self) -> web.StreamResponse:
        request = self.request
        table = self.dispatcher.table
        owner = table.owner_of(self.port)
        if not owner and self.port != table.settings.port:
            raise Refusal("model_unavailable", "This port is changing hands.")
        accepted = (owner or table).accepted
        if not accepted:
            keys.require_a_known_host(request.headers, table.settings)
        keys.require_a_known_origin(request.headers, table.settings)
        if request.method == "OPTIONS":
            return self._preflight()
        if proxy.hops_of(request) >= MOST_HOPS:
            raise Refusal("loop", "Doors send this model to one another. Correct `door.remotes`.")
        is_reading = request.method in ("GET", "HEAD") and not request.body_exists
        is_for_the_door = is_reading and not owner and "model" not in request.query
        if is_for_the_door and self.path in HEALTH:
            return web.json_response({"status": "ok"})
        is_a_page = is_for_the_door and self.path in PAGES
        self.key = keys.key_of(request.headers, accepted, time.time(), is_a_page)
        if self.key is None:
            if owner and is_reading and not self.is_a_websocket:  # the server knows what is public
                return await self._glance(owner)
            raise keys.locked_out()
        self.record.key = self.key.name or ("(server's key)" if accepted else "(no key)")
        self.client = self.key.name or request.remote or ""
        if is_for_the_door and (own := await self._own_answer(self.key)):
            return own
        await self._read_the_body()
        if self.need is Need.GLANCE and isinstance(route := self._routes()[0], Local):
            return await self._glance(route)
        return await self._pass_on(self.key)

    async def _own_answer(self, key: Accepted) -> web.Response | None:
        dispatcher = self.dispatcher
        allowed = dispatcher.table.open_to(key.models)
        if self.path in MODELS:
            return self._models(allowed)
        if one := re.fullmatch(r"/v1/models/(.+)", self.path):
            routes = routing.backends_for(dispatcher.table, key, one[1], "GET", self.path)
            return web.json_response(page.model(dispatcher, one[1], routes))
        if self.path not in PAGES:
            return None
        described = await dispatcher.servers.ask_the_loader("describe")
        host = codec.decode(Description, described or {"alerts": ["Its loader does not answer."]})
        if self.path == "/metrics":
            return web.Response(text=page.metrics(dispatcher, self.door.counts, host))
        text = page.status(dispatcher, allowed, host)
        return web.Response(text=text, content_type="text/html", headers=page.PAGE_HEADERS)

    def _models(self, routes: list[Route]) -> web.Response:
        names = routing.names_of(routes)
        data = [page.model(self.dispatcher, name, names[name]) for name in names]
        return web.json_response({"object": "list", "data": data})

    def _routes(self) -> list[Route]:
        """Asked again after each wait: a server that is renamed keeps its port."""
        assert self.key
        table = self.dispatcher.table
        if owner := table.owner_of(self.port):
            return [owner]
        asked = self.body.model or self.request.query.get("model", "")
        if not asked and self.path.startswith("/v1/stream"):  # which resumes an answer
            asked = self.door.last_model.get(self.record.key, "")
        return routing.backends_for(table, self.key, asked, self.request.method, self.path)

    async def _read_the_body(self) -> None:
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

    def _make_room(self, size: int) -> None:
        settings = self.dispatcher.table.settings
        if size > settings.max_body * MIB:
            message = f"The request is over {settings.max_body} MiB. Raise `door.max_body`."
            raise Refusal("request_too_large", message)
        if size > max(SMALL, self._bytes_held):
            limits = (settings.bodies_limit * MIB, settings.max_body * MIB)
            self.door.budget.take(self.client, size - self._bytes_held, *limits)
            self._bytes_held = size

    def _forget_the_body(self) -> None:
        self.body = Body(model=self.body.model)
        self.door.budget.give_back(self.client, self._bytes_held)
        self._bytes_held = 0

    async def _glance(self, server: Local) -> web.StreamResponse:
        """Ask the process, if there is one. This is no use of it, and never waits."""
        with suppress(Failed, NotThere):
            return await self._send(Grant(server, f"http://{server.address}"))
        servers = self.dispatcher.servers
        is_away = servers.is_unloaded(server) or bool(self.door.folder.holds_on(server.name))
        will_answer = is_away and not server.stopped and not servers.failure_of(server)
        if will_answer and self.path in HEALTH:
            return web.json_response({"status": "ok"})
        if will_answer and self.path in MODELS:
            return self._models([server])
        if self.need is not Need.GLANCE:
            raise keys.locked_out()
        raise Refusal("model_unavailable", "The model is not loaded.")

    async def _pass_on(self, key: Accepted) -> web.StreamResponse:
        body = self.body
        ticket = Ticket(self.client, key.priority, self.began)
        ticket.takes_a_slot = self.need is Need.SLOT
        ticket.conversation, ticket.is_a_later_turn = body.conversation, body.is_a_later_turn
        del body
        fallback = None
        failures: list[Route] = []
        since = self.began
        while len(failures) < MOST_SENDS:
            routes = self._routes() if fallback is None else [self._named(fallback)]
            routes = [route for route in routes if route not in failures] or routes
            self.record.model = routes[0].name
            try:
                grant = await self._admission(ticket, routes, since)
                return await self._send(grant, ticket, is_a_repeat=grant.route in failures)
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

    async def _admission(self, ticket: Ticket, routes: list[Route], since: float) -> Grant:
        if self.need.is_work and isinstance(routes[0], Local):
            self.dispatcher.servers.note_use(routes[0])
        return await self.dispatcher.admission(
            ticket, routes, self.need.is_work, since, self.record
        )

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

    async def _send(
        self, grant: Grant, ticket: Ticket | None = None, is_a_repeat: bool = False
    ) -> web.StreamResponse:
        route = grant.route
        self.record.model = route.name
        repeat_mark = self.door.folder.resent / route.name
        if is_a_repeat and isinstance(route, Local):  # so that the watch counts one crash
            with suppress(OSError):
                repeat_mark.touch()
        sent_at = time.monotonic()
        try:
            if self.is_a_websocket:
                return await self._join_websockets(grant, ticket)
            answer = await self._ask(grant, ticket)
        except aiohttp.ClientError as error:
            self._doubt(route)
            is_refused = isinstance(error, aiohttp.ClientConnectorError) and isinstance(
                route, Local
            )
            raise (NotThere if is_refused else Failed) from None
        async with answer:
            if answer.status in NOT_NOW:
                self._doubt(route)
                raise Failed
            if is_a_repeat and isinstance(route, Local):
                with suppress(OSError):
                    repeat_mark.unlink()
            if self.path.endswith("/slots") and answer.status == 200:
                return await proxy.slots_without_text(route, answer)
            return await self._relay(route, answer, sent_at)

    async def _ask(self, grant: Grant, ticket: Ticket | None) -> aiohttp.ClientResponse:
        route = grant.route
        request = self.request
        is_read = self.need.is_work or self.path.endswith("/slots")
        headers = proxy.headers_for(route.key if self.key else "", request, is_read)
        is_at_its_own_port = isinstance(route, Local) and route.own_port == self.port
        name = None if is_at_its_own_port else routing.name_at(route, self.body.model)
        inherits = isinstance(route, Local) and route.keeps_logit_bias
        pieces = self.body.pieces(name, inherits and bool(routing.GENERATING.fullmatch(self.path)))
        url = proxy.url_at(route, grant.origin, request, self.path)
        return await proxy.send(
            self.door.session,
            request.method,
            url,
            headers,
            pieces,
            self.dispatcher.remotes.trust,
            lambda: self.dispatcher.connecting.discard(ticket),
        )

    async def _relay(
        self, route: Route, answer: aiohttp.ClientResponse, sent_at: float
    ) -> web.StreamResponse:
        is_work_here = self.need.is_work and isinstance(route, Local)
        if isinstance(route, Local) and answer.status == 200:
            self._keep_a_sample(route)
        self._forget_the_body()  # it is never sent again
        meter = Meter()

        def see(chunk: bytes) -> None:
            if self.record.first_token is None:
                self.record.first_token = time.monotonic() - sent_at
            meter.see(chunk)

        response = self._dressed(proxy.response_for(route, answer))
        self._has_answered = True
        try:
            await proxy.relay(answer, self.request, response, self.patience, see)
            self.record.outcome = "answered" if answer.ok else f"status {answer.status}"
        finally:
            answer.close()
            if self.need.is_work:
                if answer.ok and meter.saw_the_end:
                    self.record.outcome = "answered"
                self.record.seconds = time.monotonic() - self.began
                meter.fill_in(self.record, route.speed if isinstance(route, Local) else None)
                self.door.last_model[self.record.key] = route.name
            if is_work_here and isinstance(route, Local):
                self.dispatcher.servers.note_use(route)
        return response

    async def _join_websockets(self, grant: Grant, ticket: Ticket | None) -> web.StreamResponse:
        route = grant.route
        offered = self.request.headers.get("Sec-WebSocket-Protocol", "").replace(",", " ").split()
        largest = self.dispatcher.table.settings.max_body * MIB
        try:
            theirs = await self.door.session.ws_connect(
                proxy.url_at(route, grant.origin, self.request, self.path),
                headers=proxy.headers_for(route.key, self.request, is_read=True),
                protocols=offered,
                ssl=self.dispatcher.remotes.trust,
                max_msg_size=largest,
            )
        except aiohttp.WSServerHandshakeError as error:
            message = f"`{route.name}` has no WebSocket at that path: it answers {error.status}."
            raise Refusal("bad_request", message) from None
        async with theirs:
            self.dispatcher.connecting.discard(ticket)
            chosen = [theirs.protocol] if theirs.protocol else []
            ours = web.WebSocketResponse(protocols=chosen, max_msg_size=largest, compress=False)
            await ours.prepare(self.request)
            self._has_answered = True
            self.record.outcome = "answered"
            await proxy.relay_messages(ours, theirs, self.patience)
        return ours

    def _doubt(self, route: Route) -> None:
        if isinstance(route, Local):
            self.dispatcher.servers.doubt(route)
        else:
            self.dispatcher.remotes.doubt(route)

    def _keep_a_sample(self, server: Local) -> None:
        """Only of requests that the server took, since a search fails on one that it refuses."""
        is_ours = self.request.headers.get("User-Agent") == "llamawright"
        is_wanted = server.sampled and routing.CHAT.fullmatch(self.path) and not is_ours
        if is_wanted and len(self.body.data) <= LARGEST_SAMPLE:
            with suppress(OSError):
                path = self.door.folder.samples / f"{server.name}.{random.randrange(SAMPLES_KEPT)}"
                path.write_bytes(self.body.data)

    def _preflight(self) -> web.Response:
        asked = self.request.headers.get("Access-Control-Request-Headers", "*")
        methods = "GET, POST, PUT, DELETE"
        headers = {"Access-Control-Allow-Methods": methods, "Access-Control-Allow-Headers": asked}
        return web.Response(status=204, headers=headers)

    def _refuse(self, refusal: Refusal) -> web.StreamResponse:
        self.record.outcome = refusal.code
        self.record.explain(None, None)
        self.door.counts.add("door_refusals_total", code=refusal.code)
        response = web.json_response(refusal.document, status=refusal.status)
        if refusal.status == 503:
            response.headers["Retry-After"] = "10"
        if refusal.status == 401:
            login = 'Basic realm="Any name, and the key as the password"'
            response.headers["WWW-Authenticate"] = login if self.path == "/" else "Bearer"
        return response if refusal.code == "origin_forbidden" else self._dressed(response)

    def _cut(self) -> web.StreamResponse:
        """End the connection, so that the client cannot take what it got for the whole."""
        if self.request.transport:
            self.request.transport.abort()
        return web.Response()

    def _dressed(self, response: web.StreamResponse) -> web.StreamResponse:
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
