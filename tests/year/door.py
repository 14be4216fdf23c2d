"""A simulated nginx and keeper. They go by the files that the real agent writes for them."""

import hashlib
import json
import re

from llamawright.agent.door import holds, routes
from llamawright.agent.door.folder import Folder
from llamawright.agent.door.nginx import Greeting
from llamawright.agent.store import codec
from llamawright.agent.store.programs import DOOR, KEEPER

SERVICES = (DOOR, KEEPER)


class Door:
    def __init__(self, machine):
        self.machine = machine
        self.pids = {}
        self.greeting = None  # of the configuration that nginx has loaded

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
        if service == KEEPER or self.reload():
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
            names = [route.name for route in routes.published(self.folder).servers]
            is_held = any(holds.hold_on(self.folder, name) != holds.Hold() for name in names)
            server.set_traffic(self.machine.has_traffic and not is_held)

    def connections_to(self, port):
        self.regulate_traffic()
        server = self.machine.server_at(port)
        return int(server is not None and server.is_busy)

    def leads_to(self, server, own_port, model, own_key):
        """Whether that server gets the requests at its own port, and those for that model."""
        route = routes.published(self.folder).owner_of(own_port)
        if route is None or own_port not in self.ports:
            return False
        takes_the_key = hashlib.sha256(own_key.encode()).hexdigest() in [key.digest for key in route.accepted]
        is_right = route.address.endswith(f":{server.port}") and route.key in server.keys and not route.stopped
        return takes_the_key and is_right and model in route.names

    @property
    def accepted(self):
        return routes.published(self.folder).accepted
