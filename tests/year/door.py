"""A simulated nginx and keeper. They go by the files that the real agent writes for them."""

import hashlib
import json
import os
import re
from contextlib import suppress

from llamawright.agent.door.nginx import Greeting

from llamawright.agent.door import holds, routes
from llamawright.agent.door.folder import Folder
from llamawright.agent.store import codec
from llamawright.agent.store.programs import DOOR, LOADER
from tests.year.clock import MINUTE
from tests.year.host_file import ALIAS
from tests.year.theirs import THEIR_KEY, but_for_theirs

SERVICES = (DOOR, LOADER)


class Door:
    def __init__(self, machine):
        self.machine = machine
        self.pids = {}
        self.greeting = None  # of the configuration that nginx has loaded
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
        if service in self.pids or not (self.folder.path / "nginx.conf").exists():
            return
        if service == LOADER or self.reload():
            self.machine.tell(f"the {service} starts")
            self.pids[service] = self.machine.new_pid()

    def reload(self):
        written = re.search(r"return 200 '(.*)';", (self.folder.path / "nginx.conf").read_text())
        greeting = written and codec.decode(Greeting, json.loads(written[1]))
        if greeting and not any(map(self.machine.server_at, greeting.ports)):
            self.greeting = greeting
        return bool(greeting) and self.greeting == greeting

    def stop(self, service):
        self.pids.pop(service, None)
        if service == DOOR:
            self.greeting = None
        self.machine.watcher.hurry()

    def lose_both(self):
        for service in SERVICES:
            self.stop(service)

    def inner_port_of(self, port):
        route = routes.published(self.folder).owner_of(port) if port in self.ports else None
        return int(route.address.rpartition(":")[2]) if route else port

    def regulate_traffic(self):
        """Steady clients' requests are short, so a server that is held soon has none."""
        server = self.machine.in_service
        if server and self.greeting:
            is_held = any(holds.hold_on(self.folder, name) != holds.Hold() for name in self._names_of_the_main())
            server.set_traffic(self.machine.has_traffic and not is_held)

    def note_the_last_request(self):
        """Stamp the file that tells when the regular client last came."""
        clock = self.machine.clock
        minute = clock.now // MINUTE
        if not (self.machine.has_a_regular_client and self.greeting) or minute == self._noted_minute:
            return
        self._noted_minute = minute
        for name in self._names_of_the_main():
            with suppress(OSError):
                os.mknod(self.folder.used / name)  # which is not counted as an effect of the agent's
            with suppress(OSError):
                os.utime(self.folder.used / name, (clock.time() - clock.now % MINUTE,) * 2)

    def connections_to(self, port):
        self.regulate_traffic()
        server = self.machine.server_at(port)
        return int(server is not None and server.is_busy)

    def leads_to(self, server):
        """Whether that server gets the requests for its model, and those at its own port that have its key."""
        own_port = self.machine.public_port_of(server.program)
        route = routes.published(self.folder).owner_of(own_port)
        if route is None or own_port not in self.ports:
            return False
        accepted = {key.digest for key in route.accepted}
        # After a takeover that failed, the server or its key file may still have the owner's other key.
        takes_its_keys = accepted in map(
            _digests, (but_for_theirs(server.keys), server.keys and server.keys | {THEIR_KEY})
        )
        is_let_in = not server.keys or route.key in server.keys
        is_right = route.address.endswith(f":{server.port}") and ALIAS in route.names and not route.stopped
        return takes_its_keys and is_let_in and is_right

    @property
    def accepted(self):
        return routes.published(self.folder).accepted

    def _names_of_the_main(self):
        return [route.name for route in routes.published(self.folder).servers if ALIAS in route.names]


def _digests(keys):
    return {hashlib.sha256(key.encode()).hexdigest() for key in keys}
