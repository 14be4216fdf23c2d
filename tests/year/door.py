"""The simulated door and its loader. The door follows the table that it last took up, as the real one does."""

import json
import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from llamawright.agent.door.folder import ROUTES, Folder
from llamawright.agent.door.table import Greeting, Routes, digest_of
from llamawright.agent.store import codec
from llamawright.agent.store.programs import DOOR, LOADER
from llamawright.agent.system.files import read_text
from llamawright.door import keys, routing
from llamawright.door.refusals import Refusal
from tests.year.clock import MINUTE
from tests.year.host_file import ALIAS
from tests.year.household import CHAT, Household, bearer
from tests.year.theirs import THEIR_KEY

SERVICES = (DOOR, LOADER)


class Door:
    def __init__(self, machine, has_named_keys):
        self.machine = machine
        self.has_named_keys = has_named_keys
        self.pids = {}
        self.table = None
        self.greeting = None
        self.faults = []  # that the household has met
        self.served = Counter()  # its requests, by client
        self._household = None
        self._noted_minute = None

    @property
    def folder(self):
        return Folder.of(self.machine.layout)

    @property
    def ports(self):
        return set(self.greeting.ports) if self.greeting else set()

    @property
    def is_up(self):
        return set(self.pids) == set(SERVICES)

    def start(self, service):
        if service in self.pids or not self.folder.is_whole:
            return
        if service == DOOR:
            if self._take_up_the_table():
                return
            self._make_its_own_folders()
        self.machine.tell(f"the {service} starts")
        self.pids[service] = self.machine.new_pid()

    def reload(self):
        self.machine.effect("reload the door")
        if DOOR not in self.pids:
            return None
        fault = self._take_up_the_table()
        return replace(self.greeting, fault=fault)

    def stop(self, service):
        self.pids.pop(service, None)
        if service == DOOR:
            self.table = self.greeting = self._household = None
        self.machine.watcher.hurry()

    def lose_both(self):
        for service in SERVICES:
            self.stop(service)

    def inner_port_of(self, port):
        route = self.table.owner_of(port) if port in self.ports else None
        return int(route.address.rpartition(":")[2]) if route else port

    def regulate_traffic(self):
        """Steady clients' requests are short, so a server that is held soon has none."""
        server = self.machine.in_service
        if server and self.greeting:
            is_held = any(self._holds_on(route.name) for route in self._routes_of_the_main())
            server.set_traffic(self.machine.has_traffic and not is_held)
            if is_held:
                self.serve_the_household()

    def serve_the_household(self):
        for route in self._routes_of_the_main()[:1]:
            server = self.machine.in_service
            is_there = self.machine.is_serving and route.address.endswith(f":{server.port}") and not route.stopped
            holds = self._holds_on(route.name)
            self._household.take_a_round(route, None not in holds if holds else is_there)

    def note_the_last_request(self):
        """Stamp the file that tells when the regular client last came."""
        clock = self.machine.clock
        minute = clock.now // MINUTE
        if not (self.machine.has_a_regular_client and self.greeting) or minute == self._noted_minute:
            return
        self._noted_minute = minute
        for route in self._routes_of_the_main():
            with suppress(OSError):
                os.mknod(self.folder.used / route.name)  # which is not counted as an effect of the agent's
            with suppress(OSError):
                os.utime(self.folder.used / route.name, (clock.time() - clock.now % MINUTE,) * 2)

    def connections_to(self, port):
        self.regulate_traffic()
        server = self.machine.server_at(port)
        return int(server is not None and server.is_busy)

    def leads_to(self, server):
        """Whether that server gets the requests for its model, and those at its own port that have its key."""
        own_port = self.machine.public_port_of(server.program)
        route = self.table.owner_of(own_port)
        if route is None or own_port not in self.ports or not self._is_found_by_its_alias(route):
            return False

        def lets_in(key):
            return keys.key_of(bearer(key), route.accepted, self.machine.clock.time()) is not None

        # A takeover that fails takes the owner's other key out of the file, though the server may have read it.
        is_withdrawn = server.program.key_file and THEIR_KEY not in read_text(server.program.key_file).split()
        its_keys = server.keys - {THEIR_KEY} if is_withdrawn else server.keys
        takes_its_keys = all(map(lets_in, its_keys)) and lets_in("a guess") == (not server.keys)
        # It may also leave that key in the file, which the server has yet to read.
        takes_no_other = {key.digest for key in route.accepted} <= _digests(server.keys | {THEIR_KEY})
        is_let_in = not server.keys or route.key in server.keys
        is_right = route.address.endswith(f":{server.port}") and not route.stopped
        return takes_its_keys and takes_no_other and is_let_in and is_right

    @property
    def accepted(self):
        return self.table.accepted

    def _is_found_by_its_alias(self, route):
        key = self.accepted[0] if self.accepted else keys.ANYONE
        with suppress(Refusal):
            return routing.backends_for(self.table, key, ALIAS, "POST", CHAT) == [route]
        return False

    def _routes_of_the_main(self):
        return [route for route in self.table.servers if ALIAS in route.names] if self.table else []

    def _holds_on(self, name):
        return self.folder.holds_on(name) if self.folder.is_whole else []

    def _take_up_the_table(self):
        """Return why the one on the disk cannot be followed, if it cannot."""
        try:
            text = (self.folder.path / ROUTES).read_text()
            table = codec.decode(Routes, json.loads(text))
            (self.folder.path / table.program).stat()
        except (OSError, ValueError, TypeError) as error:
            return f"{error}."
        ports = tuple(listener.port for listener in table.listeners)
        if any(map(self.machine.server_at, ports)):
            return "Address already in use."
        self.table, self.greeting = table, Greeting(digest_of(text), table.program, ports)
        self._household = self._household or Household(self.has_named_keys, self.faults, self.served)
        self._household.follow(table)
        return ""

    def _make_its_own_folders(self):
        fuse, self.machine.fuse = self.machine.fuse, None  # these are no effects of the agent's
        for folder in (self.folder.used, self.folder.resent, self.folder.samples):
            with suppress(OSError):
                folder.mkdir(exist_ok=True)
        self.machine.fuse = fuse


def _digests(values):
    return set(map(digest_of, values))
