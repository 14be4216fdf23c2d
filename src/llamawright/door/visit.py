"""Letting one request in: who sends it, who answers it, and what it is told if that fails."""

import sys
import time

import aiohttp
from aiohttp import web

from llamawright.agent.door.table import Accepted, Local
from llamawright.agent.errors import trace_of
from llamawright.door import keys, models, page, proxy
from llamawright.door.apis import Api, Standard
from llamawright.door.call import Call, Door
from llamawright.door.ollama import routes as ollama
from llamawright.door.refusals import Refusal
from llamawright.door.routing import Need
from llamawright.door.sending import Sending

MOST_HOPS = 4
HEALTH = ("/health", "/v1/health")


async def handle(door: Door, request: web.BaseRequest) -> web.StreamResponse:
    call = Call(door, request)
    door.open_requests += 1
    try:
        return call.dressed(await _answer(call))
    except Refusal as refusal:
        return _refuse(call, refusal)
    except (proxy.Stalled, ConnectionError, aiohttp.ClientError):
        return _refuse(call, Refusal("request_timeout", "The request stopped arriving."))
    except Exception as error:
        print(trace_of(error), file=sys.stderr)  # with no message, which could quote a request
        return _refuse(call, Refusal("door_failed", "The door failed. Its log says where."))
    finally:
        door.open_requests -= 1
        call.forget_the_body()
        if call.key and call.need.is_work:
            call.record.seconds = time.monotonic() - call.began
            door.counts.add_request(call.record)


async def _answer(call: Call) -> web.StreamResponse:
    request = call.request
    table = call.door.dispatcher.table
    owner = table.owner_of(call.port)
    if not owner and call.port != table.settings.port:
        raise Refusal("model_unavailable", "This port is changing hands.")
    accepted = (owner or table).accepted
    if not accepted:
        keys.require_a_known_host(request.headers, table.settings)
    keys.require_a_known_origin(request.headers, table.settings)
    if request.method == "OPTIONS":
        return _preflight(request)
    if proxy.hops_of(request) >= MOST_HOPS:
        raise Refusal("loop", "Doors send this model to one another. Correct `door.remotes`.")
    is_for_the_door = not owner and "model" not in request.query
    if is_for_the_door and (public := _public_answer(call)) is not None:
        return public
    call.key = keys.key_of(
        request.headers, accepted, time.time(), is_for_the_door and page.takes_a_password(call)
    )
    if call.key is None:
        if owner and call.is_reading and not call.is_a_websocket:  # it knows what is public
            return await _glance(call, owner)
        raise keys.locked_out()
    call.record.key = call.key.name or ("(server's key)" if accepted else "(no key)")
    call.client = call.key.name or request.remote or ""
    if not owner and call.path.startswith(ollama.PREFIX):
        return await ollama.answer(call, call.key)
    if is_for_the_door and (own := await _own_answer(call, call.key)) is not None:
        return own
    await call.read_the_body()
    if call.need is Need.GLANCE and isinstance(route := call.routes()[0], Local):
        return await _glance(call, route)
    api = Standard if call.need.is_work and not owner else Api
    return await Sending(call, api(call)).pass_on()


def _public_answer(call: Call) -> web.Response | None:
    """What the door answers by itself to anyone."""
    if call.is_reading and call.path in HEALTH:
        return web.json_response({"status": "ok"})
    return ollama.greeting(call)


async def _own_answer(call: Call, key: Accepted) -> web.StreamResponse | None:
    """What the door answers by itself to a client that has been let in."""
    if call.is_reading and models.is_for_us(call.path):
        return models.answer(call.door.dispatcher, key, call.path)
    return await page.answer(call, key)


async def _glance(call: Call, server: Local) -> web.StreamResponse:
    """Ask the process, if there is one. This is no use of it, and never waits."""
    if (answer := await Sending(call, Api(call)).glance_at(server)) is not None:
        return answer
    dispatcher = call.door.dispatcher
    servers = dispatcher.servers
    is_away = server.is_unloaded() or bool(call.door.folder.holds_on(server.name))
    will_answer = is_away and not server.stopped and not servers.failure_of(server)
    if will_answer and call.path in HEALTH:
        return web.json_response({"status": "ok"})
    if will_answer and call.path in models.LISTS:
        return models.list_of(dispatcher, [server], keys.ANYONE)
    if call.need is not Need.GLANCE:
        raise keys.locked_out()
    raise Refusal("model_unavailable", "The model is not loaded.")


def _preflight(request: web.BaseRequest) -> web.Response:
    asked = request.headers.get("Access-Control-Request-Headers", "*")
    methods = "GET, POST, PUT, DELETE"
    headers = {"Access-Control-Allow-Methods": methods, "Access-Control-Allow-Headers": asked}
    return web.Response(status=204, headers=headers)


def _refuse(call: Call, refusal: Refusal) -> web.StreamResponse:
    if call.has_an_answer:
        # End the connection, so that the client cannot take what it got for the whole.
        if call.request.transport:
            call.request.transport.abort()
        return web.Response()
    call.record.outcome = refusal.code
    call.record.explain(None, None)
    call.door.counts.add("door_refusals_total", code=refusal.code)
    is_ollamas = call.path.startswith(ollama.PREFIX)
    document = ollama.error_of(refusal) if is_ollamas else refusal.document
    response = web.json_response(document, status=refusal.status)
    if refusal.status == 503:
        response.headers["Retry-After"] = "10"
    if refusal.status == 401:
        login = 'Basic realm="Any name, and the key as the password"'
        response.headers["WWW-Authenticate"] = login if call.path == "/" else "Bearer"
    return response if refusal.code == "origin_forbidden" else call.dressed(response)
