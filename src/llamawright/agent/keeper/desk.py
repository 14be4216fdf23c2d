"""Deciding what becomes of a request that cannot be sent at once."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from ..door import routes
from ..door.folder import Folder
from ..door.routes import Elsewhere, Local, Routes
from ..store.layout import Layout
from .queue import Queue, Search
from .remotes import Remotes
from .servers import Gone, Servers
from .web import Refusal, Reply

MOST_SENDS = 3  # nginx allows ten redirects, and a request that crashes its server must end


@dataclass(frozen=True)
class Waiter:
    model: str
    port: int  # at which it came in
    sends: int  # so far, none of which began to be answered


class Desk:
    def __init__(self, layout: Layout) -> None:
        self.folder = Folder.of(layout)
        self.queue = Queue()
        self.servers = Servers(layout)
        self.remotes = Remotes()
        self.refusals: Counter[str] = Counter()
        self.fallbacks: Counter[str] = Counter()

    async def attend_to(self, waiter: Waiter) -> Reply:
        try:
            name, address = await self._destination(waiter)
        except Refusal as refusal:
            self.refusals[refusal.code] += 1
            return refusal.reply()
        headers = {"X-Accel-Redirect": "@resume", "X-Door-Model": name, "X-Door-Address": address}
        return Reply(headers=headers)

    async def _destination(self, waiter: Waiter) -> tuple[str, str]:
        if waiter.sends >= MOST_SENDS:
            message = f"`{waiter.model}` failed {MOST_SENDS} times at this request."
            raise Refusal("model_failed", message, HTTPStatus.BAD_GATEWAY)
        name = waiter.model
        while True:
            known = routes.published(self.folder)
            route = known.owner_of(waiter.port) or known.named(name)  # a rename keeps the port
            if route is None:
                raise Refusal("model_unavailable", f"`{name}` is no longer served here.")
            try:
                if address := await self._address_of(route, known, waiter):
                    return route.name, address
            except Gone:
                continue
            if not (isinstance(route, Elsewhere) and route.fallback):
                raise self._out_of_time(route, known)
            self.fallbacks[route.name] += 1
            name = route.fallback

    async def _address_of(
        self, route: Local | Elsewhere, known: Routes, waiter: Waiter
    ) -> str | None:
        if isinstance(route, Local):
            search = partial(self.servers.address_when_ready, route.name)
            return await self._wait(route.name, search, known.wait, known)
        has_failed = waiter.sends > 0 and route.name == waiter.model
        if has_failed:
            self.remotes.doubt(route)
        address = await self.remotes.address_now(route)
        if address and has_failed and route.fallback:  # it is there, and still does not serve
            return None
        if address or not route.wait:
            return address
        wake_up = partial(self.remotes.address_when_ready, route)
        return await self._wait(route.name, wake_up, route.wait, known)

    async def _wait(self, name: str, search: Search, seconds: int, known: Routes) -> str | None:
        if self.queue.waiting.total() >= known.max_waiting:
            message = f"{known.max_waiting} requests are waiting, which is `door.max_waiting`."
            raise Refusal("too_many_waiting", message)
        return await self.queue.join(name, search, seconds)

    def _out_of_time(self, route: Local | Elsewhere, known: Routes) -> Refusal:
        if isinstance(route, Local):
            return Refusal("model_unavailable", f"`{route.name}` was not ready in {known.wait} s.")
        finding = self.remotes.findings.get(route.name)
        cause = f" ({finding.cause})" if finding and finding.cause else ""
        return Refusal("model_unavailable", f"`{route.name}` does not answer{cause}.")
