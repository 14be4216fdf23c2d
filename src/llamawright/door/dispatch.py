"""Waiting for a backend: the queue, fed with what is known of each server and remote."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

import aiohttp

from llamawright.agent.door.folder import Folder
from llamawright.agent.door.table import Local, RemoteRoute, Route, Routes
from llamawright.agent.door.usage import Request
from llamawright.door.queue import Queue, Ticket
from llamawright.door.refusals import Refusal
from llamawright.door.remotes import FRESH_WHEN_DOWN, Remotes
from llamawright.door.servers import Servers
from llamawright.door.swap_back import SwapBack

SECONDS_BETWEEN_LOOKS = 0.03
SHARE_OF_THE_WAIT = 0.25  # after which any request goes before all that have waited less


class Rerouted(Exception):
    """The table has changed, so the request's backends may have too."""


class Away(Refusal):
    """A remote did not come in its time."""


@dataclass(frozen=True)
class Grant:
    route: Route
    origin: str  # the scheme, host and port to send to


@dataclass(frozen=True)
class Waiter:
    routes: tuple[Route, ...]
    may_load: bool
    since: float
    record: Request
    outcome: "asyncio.Future[Grant]"


class Dispatcher:
    def __init__(self, folder: Folder, table: Routes, session: aiohttp.ClientSession) -> None:
        self.table = table
        self.queue = Queue(table.settings.wait * SHARE_OF_THE_WAIT)
        self.servers = Servers(folder, table, session, self.advance)
        self._swap_back = SwapBack(self.servers)
        self.remotes = Remotes(session, self.advance)
        self.connecting: set[Ticket] = set()  # admitted, and not yet seen by their server
        self.on_arrival: Callable[[], None] = lambda: None  # of a request for work
        self._waiters: dict[Ticket, Waiter] = {}
        self._loading_since: dict[str, float] = {}
        self._advanced_at = time.monotonic()
        self._next_look: asyncio.TimerHandle | None = None

    def follow(self, table: Routes) -> None:
        self.table = self.servers.table = table
        self.queue.overdue_after = table.settings.wait * SHARE_OF_THE_WAIT
        for ticket in list(self.queue.waiting):
            self._refuse(ticket, Rerouted())

    async def admission(
        self, ticket: Ticket, routes: list[Route], may_load: bool, since: float, record: Request
    ) -> Grant:
        """Wait for the ticket's turn. The caller must `release` it, however this ends."""
        self.advance()  # so that the time before it came is not counted as its own
        ticket.backends = tuple(route.name for route in routes)
        if may_load:
            self.on_arrival()
            self.servers.note_an_arrival(ticket.backends)
            self._swap_back.end_the_pause(ticket.backends)
        outcome: asyncio.Future[Grant] = asyncio.get_running_loop().create_future()
        self._waiters[ticket] = Waiter(tuple(routes), may_load, since, record, outcome)
        most = self.table.settings.max_waiting
        self.queue.join(ticket)
        self.advance()
        if refused := self.queue.overflow(most):
            message = f"{most} requests are waiting, which is `door.max_waiting`."
            self._refuse(refused, Refusal("too_many_waiting", message))
        return await outcome

    def release(self, ticket: Ticket) -> None:
        self._waiters.pop(ticket, None)
        self.connecting.discard(ticket)
        if ticket.backend:
            self.servers.note_an_end(ticket.backend)
            if ticket.takes_a_slot:
                self._swap_back.note_a_request(ticket.backend, ticket.since)
        self.queue.leave(ticket)
        self.advance()
        if not self.queue.running and not self.queue.waiting:
            self._swap_back.begin_a_pause()

    def comes_first(self, loaded: str, newcomer: str) -> bool:
        """Whether a loaded server should serve on, before it makes way for another."""
        now = time.monotonic()
        if self.queue.comes_first(loaded, newcomer, now):
            return True
        waiting = [each for each in self.queue.waiting if newcomer in each.backends]
        is_urgent = any(self.queue.is_urgent(each, now) for each in waiting)
        return not is_urgent and self.servers.has_its_turn(loaded, bool(self.queue.running[loaded]))

    def advance(self) -> None:
        """Send on, refuse or load for all that wait, and look again soon if any still do."""
        now = time.monotonic()
        elapsed, self._advanced_at = now - self._advanced_at, now
        if not self.queue.waiting and not self.servers.loads:
            return
        waiters = [self._waiters[ticket] for ticket in self.queue.waiting]
        routes = {route.name: route for waiter in waiters for route in waiter.routes}
        origins = {name: origin for name in routes if (origin := self._origin_of(routes[name]))}
        for name in origins.keys() & self._loading_since.keys():
            self.servers.note_a_load(name, now - self._loading_since.pop(name))
        for ticket in self.queue.admit({name: routes[name].slots for name in origins}, now):
            self._grant(ticket, Grant(routes[str(ticket.backend)], origins[str(ticket.backend)]))
        self._see_to_the_rest(set(origins), now, elapsed)
        if self._next_look:
            self._next_look.cancel()
        if self.queue.waiting:
            loop = asyncio.get_running_loop()
            self._next_look = loop.call_later(SECONDS_BETWEEN_LOOKS, self.advance)

    def _origin_of(self, route: Route) -> str | None:
        if isinstance(route, Local):
            address = self.servers.address_if_ready(route)
            return address and f"http://{address}"
        finding = self.remotes.finding(route)
        return route.origin if finding and finding.is_fresh and not finding.fault else None

    def _see_to_the_rest(self, ready: set[str], now: float, elapsed: float) -> None:
        to_load: dict[str, None] = {}
        plans: dict[object, Route | Refusal] = {}  # a thousand may be waiting for the same
        for ticket in list(self.queue.waiting):
            waiter = self._waiters[ticket]
            if not ready.isdisjoint(ticket.backends):
                waiter.record.queued += elapsed
                refusal = self._out_of_time(waiter, now)
            else:
                # One that is answering others is only being probed again, or emptied.
                if any(self.queue.running[name] for name in ticket.backends):
                    waiter.record.queued += elapsed
                else:
                    waiter.record.loading += elapsed
                alike = (ticket.backends, waiter.may_load)
                plan = plans.get(alike) or plans.setdefault(alike, self._bring_one(waiter))
                refusal = plan if isinstance(plan, Refusal) else self._out_of_time(waiter, now)
                if isinstance(plan, Local) and waiter.may_load and not refusal:
                    to_load[plan.name] = None
            if refusal:
                self._refuse(ticket, refusal)
        self._load(list(to_load), now)

    def _bring_one(self, waiter: Waiter) -> Route | Refusal:
        """Choose what to wait for where no backend is ready, or say why none will be."""
        plans = [self._prospect_of(route, waiter.may_load) for route in waiter.routes]
        hopeful = [plan for plan in plans if not isinstance(plan, Refusal)]
        for remote in hopeful:
            finding = self.remotes.findings.get(remote.name)
            if isinstance(remote, RemoteRoute) and waiter.may_load and finding and finding.fault:
                self.remotes.wake(remote)
        servers = [route for route in hopeful if isinstance(route, Local)]
        # One that is down may never come back, so it must not keep another from being loaded.
        loading = [each for each in servers if each.name in self._loading_since]
        unloaded = [each for each in servers if each.is_unloaded()]
        return [*loading, *unloaded, *hopeful, *plans][0]

    def _prospect_of(self, route: Route, may_load: bool) -> Route | Refusal:
        if isinstance(route, RemoteRoute):
            return route
        if route.stopped:
            return Refusal("model_stopped", f"`{route.name}` was stopped by its owner.")
        if not route.is_unloaded():
            return route
        if not may_load:
            message = f"`{route.name}` is not loaded, and only a request for work loads it."
            return Refusal("model_unavailable", message)
        if failure := self.servers.failure_of(route):
            return Refusal("model_failed_to_load", f"`{route.name}` cannot be loaded: {failure}.")
        return route

    def _load(self, awaited: list[str], now: float) -> None:
        routes = [route for route in self.table.servers if route.name in awaited]
        for route in routes:
            if route.is_unloaded():
                self._loading_since[route.name] = now  # until it has been started
        self._loading_since = {
            name: at for name, at in self._loading_since.items() if name in awaited
        }
        self.servers.load_only(self._loading_since)

    def _out_of_time(self, waiter: Waiter, now: float) -> Refusal | None:
        waited = now - waiter.since
        first = waiter.routes[0]
        remotes = [route for route in waiter.routes if isinstance(route, RemoteRoute)]
        findings = [self.remotes.findings.get(route.name) for route in remotes]
        faults = [
            each.fault
            for each in findings
            if each and each.fault and each.at + FRESH_WHEN_DOWN >= waiter.since
        ]
        if len(faults) == len(waiter.routes):
            if waited >= max(route.wait for route in remotes):
                return Away("model_unavailable", f"`{first.name}` does not answer ({faults[0]}).")
        elif waited >= max([self.table.settings.wait, *(route.wait for route in remotes)]):
            message = f"`{first.name}` was not ready in {self.table.settings.wait} s."
            return Refusal("model_unavailable", message)
        return None

    def _grant(self, ticket: Ticket, grant: Grant) -> None:
        outcome = self._waiters.pop(ticket).outcome
        if not outcome.done():  # its client may just have hung up
            if isinstance(grant.route, Local):
                self.connecting.add(ticket)
            outcome.set_result(grant)

    def _refuse(self, ticket: Ticket, reason: Exception) -> None:
        self.queue.leave(ticket)
        outcome = self._waiters.pop(ticket).outcome
        if not outcome.done():
            outcome.set_exception(reason)
