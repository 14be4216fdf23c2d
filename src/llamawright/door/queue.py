"""The one queue: who is sent next, and to which backend."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from llamawright.agent.spec.door_spec import Priority

RANKS: dict[Priority, int] = {"high": 1, "normal": 2, "low": 3}
OVERDUE = 0  # the rank of any request that has waited too long
REMEMBERED = 4096  # conversations, and clients


@dataclass(eq=False)
class Ticket:
    client: str
    priority: Priority
    since: float
    backends: tuple[str, ...] = ()
    takes_a_slot: bool = True
    conversation: str = ""
    is_a_later_turn: bool = False
    backend: str | None = None  # once it is admitted


class Queue:
    def __init__(self, overdue_after: float) -> None:
        self.overdue_after = overdue_after
        self.waiting: list[Ticket] = []
        self.running: Counter[str] = Counter()  # the slots taken, by backend
        self._running_for: Counter[str] = Counter()  # and by client
        self._admissions = 0
        self._last_served: dict[str, int] = {}  # by client
        self._served_at: dict[str, float] = {}  # likewise
        self._last_given: dict[str, int] = {}  # by backend
        self._homes: dict[tuple[str, str], str] = {}  # the backend that has each conversation

    def join(self, ticket: Ticket) -> None:
        self.waiting.append(ticket)

    def overflow(self, most: int) -> Ticket | None:
        """Return the ticket that a full queue turns away: the newest of whoever has the most."""
        if len(self.waiting) <= most:
            return None
        counts = Counter(each.client for each in self.waiting)
        return max(reversed(self.waiting), key=lambda each: counts[each.client])

    def is_urgent(self, ticket: Ticket, now: float) -> bool:
        return self.rank(ticket, now) <= RANKS["high"]

    def leave(self, ticket: Ticket) -> None:
        if ticket in self.waiting:
            self.waiting.remove(ticket)
        elif ticket.backend and ticket.takes_a_slot:
            self.running -= Counter([ticket.backend])
            self._running_for -= Counter([ticket.client])
        ticket.backend = None

    def admit(self, ready: Mapping[str, int | None], now: float) -> list[Ticket]:
        """Send on all that there is room for. `ready` has each backend's slots, or None."""
        admitted = []
        while choices := self._choices(ready):
            ticket = min(choices, key=lambda each: self._order(each, now))
            self._give(ticket, choices[ticket], now)
            admitted.append(ticket)
        return admitted

    def comes_first(self, backend: str, other: str, now: float) -> bool:
        """Whether a request for that backend is ahead of every one for the other."""

        def best_for(name: str) -> tuple[float, float]:
            tickets = [each for each in self.waiting if name in each.backends]
            return min(
                ((self.rank(each, now), each.since) for each in tickets), default=(math.inf, 0)
            )

        return best_for(backend) < best_for(other)

    def rank(self, ticket: Ticket, now: float) -> int:
        """A client that is being served is not overdue, however old its backlog."""
        since = max(ticket.since, self._served_at.get(ticket.client, ticket.since))
        return OVERDUE if now - since >= self.overdue_after else RANKS[ticket.priority]

    def _order(self, ticket: Ticket, now: float) -> tuple[float, ...]:
        """Among equals: the client with the least running, then the one served longest ago."""
        share = (self._running_for[ticket.client], self._last_served.get(ticket.client, 0))
        return (self.rank(ticket, now), *share, ticket.since)

    def _choices(self, ready: Mapping[str, int | None]) -> dict[Ticket, str]:
        def business(name: str) -> tuple[float, int]:
            return self.running[name] / (ready[name] or 1), self._last_given.get(name, 0)

        least_busy_first = sorted(ready, key=business)
        free = [name for name in least_busy_first if self.running[name] < (ready[name] or math.inf)]
        choices = {}
        for ticket in self.waiting:
            home = self._homes.get((ticket.client, ticket.conversation))
            stays = ticket.is_a_later_turn and home in ready and home in ticket.backends
            suitable = (home,) if stays else ticket.backends
            for name in free if ticket.takes_a_slot else least_busy_first:
                if name in suitable:
                    choices[ticket] = name
                    break
        return choices

    def _give(self, ticket: Ticket, backend: str, now: float) -> None:
        self.waiting.remove(ticket)
        ticket.backend = backend
        if not ticket.takes_a_slot:
            return
        self.running[backend] += 1
        self._running_for[ticket.client] += 1
        self._admissions += 1
        self._last_given[backend] = self._admissions
        _remember(self._last_served, ticket.client, self._admissions)
        _remember(self._served_at, ticket.client, now)
        if ticket.conversation:
            _remember(self._homes, (ticket.client, ticket.conversation), backend)


def _remember(memory: dict[Any, Any], key: object, value: object) -> None:
    memory.pop(key, None)
    memory[key] = value
    if len(memory) > REMEMBERED:
        del memory[next(iter(memory))]
