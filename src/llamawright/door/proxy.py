"""Passing one request on to a backend, and its answer back."""

import asyncio
import json
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, MultiMapping
from yarl import URL

from llamawright.agent.door.table import Local, Route
from llamawright.door.bodies import Piece
from llamawright.door.routing import without_text

T = TypeVar("T")
HOPS = "X-Llamawright-Hops"
ANSWERED_BY = "X-Llamawright-Model"
OF_ONE_HOP = ("connection", "keep-alive", "transfer-encoding", "upgrade", "te", "trailer", "proxy-")
# The door has checked the origin, and the server would compare it with its own address.
NOT_FOR_SERVERS = (
    *OF_ONE_HOP,
    *("host", "authorization", "x-api-key", "cookie", "content-length", "expect"),
    *("origin", "sec-"),
)
NOT_FOR_CLIENTS = (*OF_ONE_HOP, "access-control-", "set-cookie")
CHUNK = 64 << 10
FIRST_OWN_CODE = 3000  # of a WebSocket's close; some below it may not be sent


class Stalled(Exception):
    """The client has stopped reading or writing."""


def new_session() -> aiohttp.ClientSession:
    """Each request has a connection of its own, by which the agent sees that a server is in use."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=5),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
    )


def url_at(route: Route, origin: str, request: web.BaseRequest, path: str) -> URL:
    if isinstance(route, Local):
        return URL(origin).with_path(path).with_query(request.query)
    if path.startswith("/v1/"):
        there = route.base + path.removeprefix("/v1")
    else:
        there = route.base.removesuffix("/v1") + path
    url = (
        URL(origin + there, encoded=True)
        if there.isascii() and " " not in there
        else URL(origin + there)
    )
    url = url.with_query(request.query)
    return url.update_query(model=route.model) if "model" in request.query else url


def headers_for(key: str, request: web.BaseRequest, is_read: bool) -> CIMultiDict[str]:
    """An answer that `is_read` on its way must not be compressed."""
    headers = _without(request.headers, NOT_FOR_SERVERS)
    headers[HOPS] = str(hops_of(request) + 1)
    if key:
        headers["Authorization"] = f"Bearer {key}"
    if is_read:
        headers.popall("Accept-Encoding", None)
    return headers


def hops_of(request: web.BaseRequest) -> int:
    given = request.headers.get(HOPS, "")
    return int(given) if given.isascii() and given.isdigit() and len(given) < 9 else 0


async def send(
    session: aiohttp.ClientSession,
    method: str,
    url: URL,
    headers: CIMultiDict[str],
    pieces: list[Piece],
    trust: ssl.SSLContext | bool,
    on_connection: Callable[[], None] = lambda: None,
) -> aiohttp.ClientResponse:
    async def chunks() -> AsyncIterator[Piece]:
        on_connection()
        for piece in pieces:
            for start in range(0, len(piece), CHUNK):
                yield piece[start : start + CHUNK]

    size = sum(map(len, pieces))
    if size:
        headers["Content-Length"] = str(size)
    data = chunks() if size else None
    return await session.request(
        method, url, headers=headers, data=data, ssl=trust, allow_redirects=False
    )


def response_for(route: Route, answer: aiohttp.ClientResponse) -> web.StreamResponse:
    headers = _without(answer.headers, NOT_FOR_CLIENTS)
    headers.setdefault(ANSWERED_BY, route.name)  # another door knows best which of its answered
    return web.StreamResponse(status=answer.status, headers=headers)


async def slots_without_text(route: Route, answer: aiohttp.ClientResponse) -> web.Response:
    slots = []
    with suppress(ValueError, aiohttp.ClientError):
        slots = without_text(json.loads(await answer.read()))
    return web.json_response(slots, headers={ANSWERED_BY: route.name})


async def start_of(answer: aiohttp.ClientResponse) -> bytes:
    """Read as much as any error has."""
    start = b""
    while len(start) < CHUNK and (more := await answer.content.readany()):
        start += more
    return start


async def after(first: bytes, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    if first:
        yield first
    async for chunk in chunks:
        yield chunk


async def begun(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Wait for the first bytes. A failure until then can still have a status of its own."""
    async for chunk in chunks:
        if chunk:
            return after(chunk, chunks)
    return chunks


async def relay(
    chunks: AsyncIterator[bytes],
    request: web.BaseRequest,
    response: web.StreamResponse,
    patience: float,
) -> None:
    """Pass on each part as it comes. A client that takes none for `patience` is given up."""
    await response.prepare(request)
    async for chunk in chunks:
        if not chunk:
            continue
        is_behind = (
            request.transport
            and request.transport.get_write_buffer_size() + len(chunk) > CHUNK // 2
        )
        await (in_time(response.write(chunk), patience) if is_behind else response.write(chunk))
    await in_time(response.write_eof(), patience)


async def relay_messages(
    ours: web.WebSocketResponse, theirs: aiohttp.ClientWebSocketResponse, patience: float
) -> None:
    """Pass messages both ways, until either side closes."""

    async def one_way(
        source: web.WebSocketResponse | aiohttp.ClientWebSocketResponse,
        target: web.WebSocketResponse | aiohttp.ClientWebSocketResponse,
    ) -> None:
        with suppress(ConnectionError, Stalled):
            async for message in source:
                if message.type is aiohttp.WSMsgType.TEXT:
                    await in_time(target.send_str(message.data), patience)
                elif message.type is aiohttp.WSMsgType.BINARY:
                    await in_time(target.send_bytes(message.data), patience)
        code = source.close_code or 0
        await target.close(code=code if code >= FIRST_OWN_CODE else aiohttp.WSCloseCode.OK)

    await asyncio.gather(one_way(ours, theirs), one_way(theirs, ours))


async def in_time(step: Awaitable[T], patience: float) -> T:
    try:
        return await asyncio.wait_for(step, patience)
    except asyncio.TimeoutError:
        raise Stalled from None


def _without(headers: MultiMapping[str], prefixes: tuple[str, ...]) -> CIMultiDict[str]:
    return CIMultiDict(pair for pair in headers.items() if not pair[0].lower().startswith(prefixes))
