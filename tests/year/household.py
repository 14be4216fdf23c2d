"""Four clients that share the main server, by way of the door's real key check, routing and queue.

They count time in rounds of their own, since the machine's clock leaps by days.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import cycle

from llamawright.agent.spec.door_spec import DoorSecrets, WantedKey
from llamawright.door import keys, routing
from llamawright.door.dispatch import SHARE_OF_THE_WAIT
from llamawright.door.queue import Queue, Ticket
from llamawright.door.refusals import Refusal
from tests.year.host_file import ALIAS

ROUND = 15  # seconds
ROUNDS_AT_WORK = (1, 3, 2, 1, 2)
BACKLOG = 3  # the requests that a greedy client keeps waiting
ROUNDS_OF_A_SHIFT = 100  # longer than `door.wait`, so that a client who is starved through one shows
PRIORITIES = ("low", "normal", "high")
CHAT = "/v1/chat/completions"
SHARED_STATE = ("/props", "/lora-adapters", "/slots/0", "//props/", "/v1/../props", "/./slots//0", "/../slots/0")
PROMPT = "what another client asked"
SLOTS = [{"id": 0, "prompt": PROMPT, "params": {"stop": [PROMPT], "grammar": PROMPT}, "next": [{"word": PROMPT}]}]


@dataclass(frozen=True)
class Client:
    name: str
    priority: str
    every: int | None = None  # rounds. Without it, the client is greedy
    works_in_shifts: bool = False

    @property
    def key(self):
        return f"key-of-{self.name}"


CLIENTS = (
    Client("batch", "low"),
    Client("agent", "normal", works_in_shifts=True),
    Client("editor", "normal", every=7),
    Client("voice", "high", every=11),
)
NAMED_KEYS = DoorSecrets(tuple(WantedKey(client.name, client.key, client.priority) for client in CLIENTS))


@dataclass
class Request:
    client: Client
    priority: str  # that the owner meant it to have
    rounds_left: int
    waited: int = 0  # seconds, while the server was ready
    passed_by: Counter = field(default_factory=Counter)


class Household:
    """It lasts as long as the door's process. `faults` and `served` are the year's."""

    def __init__(self, has_named_keys, faults, served):
        self._has_named_keys = has_named_keys
        self._faults = faults
        self._served = served
        self._queue = Queue(0)
        self._waiting = {}  # by ticket, as is the next
        self._served_at = {}
        self._running = {}
        self._round = 0
        self._lengths = cycle(ROUNDS_AT_WORK)

    def follow(self, table):
        """Those that wait come again, as they are routed anew at the real door."""
        self._table = table
        self._queue.overdue_after = table.settings.wait * SHARE_OF_THE_WAIT
        for ticket in self._waiting:
            self._queue.leave(ticket)
        self._waiting.clear()
        self._pry()

    def take_a_round(self, server, is_ready):
        """`server` is the main one's entry in the table."""
        self._round += 1
        for ticket, request in list(self._running.items()):
            request.rounds_left -= 1
            if not request.rounds_left:
                self._queue.leave(ticket)
                del self._running[ticket]
        for client in CLIENTS:
            for _ in range(self._new_requests_of(client)):
                self._ask(client, server)
        for ticket in self._queue.admit({server.name: server.slots} if is_ready else {}, self._now):
            self._see_it_go(ticket)
            self._require(is_ready, "a request went to a server that was not ready")
        if is_ready:
            self._look_at_those_left(server)

    @property
    def _now(self):
        return self._round * ROUND

    def _new_requests_of(self, client):
        waiting = sum(request.client is client for request in self._waiting.values())
        if client.every:
            is_at_work = any(request.client is client for request in self._running.values())
            return int(self._round % client.every == 0 and not waiting and not is_at_work)
        is_off = client.works_in_shifts and self._round // ROUNDS_OF_A_SHIFT % 2
        return 0 if is_off else BACKLOG - waiting

    def _ask(self, client, server):
        """With no key of its own it calls at the server's port, where the door tells clients by their addresses."""
        if self._has_named_keys:
            key = keys.key_of(bearer(client.key), self._table.accepted, self._now)
            if not self._require(key and key.name == client.name, "a client was not known by its key"):
                return
            routes = routing.backends_for(self._table, key, ALIAS, "POST", CHAT)
            ticket = Ticket(key.name, key.priority, self._now, tuple(route.name for route in routes))
        elif key := keys.key_of(bearer(server.key), server.accepted, self._now):
            ticket = Ticket(client.name, key.priority, self._now, (server.name,))
        else:
            return  # the server's key file is gone
        ticket.takes_a_slot = routing.need_of("POST", CHAT) is routing.Need.SLOT
        self._queue.join(ticket)
        priority = client.priority if self._has_named_keys else "normal"
        self._waiting[ticket] = Request(client, priority, next(self._lengths))

    def _see_it_go(self, ticket):
        request = self._running[ticket] = self._waiting.pop(ticket)
        self._served[request.client.name] += 1
        unserved_since = max(ticket.since, self._served_at.get(ticket.client, ticket.since))
        self._served_at[ticket.client] = self._now
        if self._now - unserved_since >= self._queue.overdue_after:
            return  # it goes before all that have waited less, whatever their priority
        for other in self._waiting.values():
            lead = PRIORITIES.index(other.priority) - PRIORITIES.index(request.priority)
            if other.client.every and lead >= 0:
                other.passed_by[request.client.name] += 1
                # An equal may have one turn, if it was served longer ago.
                is_fair = lead == 0 and other.passed_by[request.client.name] == 1
                self._require(is_fair, "an occasional client waited for more than those that were running")

    def _look_at_those_left(self, server):
        running = sum(ticket.backend == server.name for ticket in self._running)
        self._require(running <= server.slots, "more requests run than there are slots")
        self._require(running >= server.slots or not self._waiting, "a request waits beside a free slot")
        for request in self._waiting.values():
            request.waited += ROUND
            self._require(request.waited < self._table.settings.wait, "a client is starved")

    def _pry(self):
        """Try to change what others are told, and to read what they asked."""
        for key in self._table.accepted or [keys.ANYONE]:
            for path in SHARED_STATE:
                refusal = _refusal_of(self._table, key, routing.plain_path(path))
                self._require(refusal == "route_forbidden", f"a client may POST to {path}")
        self._require(PROMPT not in str(routing.without_text(SLOTS)), "a client may read another's text")

    def _require(self, condition, fault):
        """Only note it, since the agent may be running, and would catch an error."""
        if not condition:
            self._faults.append(fault)
        return condition


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def _refusal_of(table, key, path):
    try:
        routing.backends_for(table, key, ALIAS, "POST", path)
    except Refusal as refusal:
        return refusal.code
    return None
