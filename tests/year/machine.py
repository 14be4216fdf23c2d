"""The simulated machine: its hardware, its servers, and the time that passes on it."""

import math
import signal

from llamawright.agent.entry import launcher
from llamawright.agent.store import programs
from llamawright.agent.store.layout import Layout
from tests.year.agents import Agents
from tests.year.clock import DAY, Clock
from tests.year.disk import Disk
from tests.year.door import SERVICES, Door
from tests.year.host_file import INNER_PORTS_ABOVE, SECOND
from tests.year.records import Doubt, Start, Stop
from tests.year.server import Program, Server
from tests.year.theirs import THEIRS, TheirServer
from tests.year.upstream import Upstream
from tests.year.watcher import Watcher

CPU_FLAGS = frozenset(("lm", "sse4_2", "avx", "avx2", "fma", "f16c", "bmi2"))
RESTART_SECONDS = 2
SECOND_SERVICE = programs.service_of(SECOND)


class Became(BaseException):
    """The launcher called `exec` with these arguments."""


class Machine:
    def __init__(self, folder, has_systemd, has_door, has_named_keys):
        self.has_door = has_door
        self.has_systemd = has_systemd
        self.clock = Clock()
        self.disk = Disk(folder)
        self.layout = Layout(self.disk.root)
        self.upstream = Upstream(self.clock)
        self.agents = Agents(self)
        self.watcher = Watcher(self)
        self.door = Door(self, has_named_keys)
        self.theirs = TheirServer(self)
        self.cpu_flags = CPU_FLAGS
        self.kernel = 1
        self.libc = 36
        self.boots = 1
        self.is_loaded = False  # other programs use half of the CPU
        self.has_traffic = False  # clients always have a request open
        self.has_a_regular_client = False  # which sends a short request each minute
        self.notifier_is_reachable = True
        self.servers = {}  # by service, as are the next five
        self.exit_statuses = {}
        self.crashes = {}
        self.restarts_due = {}
        self.units = set()
        self.held = set()  # the units that the stop task keeps from starting
        self.last_program = None  # that was started in service
        self.fuse = None
        self.records = []
        self.story = []
        self._binaries = {}
        self._others_cpu_seconds = 0.0
        self._others_counted_at = 0.0
        self._last_pid = 5_000_000  # above any real one

    def tell(self, text):
        day, seconds = divmod(self.clock.now, DAY)
        self.story.append(f"day {day:.0f} +{seconds:5.0f} s  {text}")

    def set_loaded(self, is_loaded):
        self.others_cpu_seconds()
        self.is_loaded = is_loaded

    def others_cpu_seconds(self):
        if self.is_loaded:
            self._others_cpu_seconds += (self.clock.now - self._others_counted_at) / 2
        self._others_counted_at = self.clock.now
        return self._others_cpu_seconds

    def new_pid(self):
        self._last_pid += 1
        return self._last_pid

    def effect(self, what):
        """Note that the agent is about to do something, which is where it may be killed."""
        if self.fuse and self.agents.can_be_killed:
            self.fuse.burn(what)

    @property
    def in_service(self):
        return next((server for server in self.servers.values() if server.in_service), None)

    @property
    def second(self):
        return self.servers.get(SECOND_SERVICE)

    @property
    def is_serving(self):
        return self.in_service is not None and self.in_service.is_working

    @property
    def can_start_servers(self):
        """Without systemd, each needs a pid file."""
        return self.has_systemd or not self.disk.is_read_only

    def troubles(self):
        """Name what is wrong now."""
        serving = self.is_serving
        second_serves = self.second is not None and self.second.is_working
        troubles = {
            "server": not serving,
            "fragile": serving and self.in_service.program.lacks(self.cpu_flags),
            "second server": not second_serves,
            "second fragile": second_serves and self.second.program.lacks(self.cpu_flags),
            "disk-full": self.disk.is_full,
            "read-only": self.disk.is_read_only,
            "door": self.has_door and not self.door.is_up,
        }
        return {name for name, is_so in troubles.items() if is_so}

    def wait(self, seconds):
        """Keep the running agent waiting, while the servers and the watch go on."""
        until = self.clock.now + seconds
        while self.clock.now < until:
            self.advance(min(until, self.watcher.next_look_beside_a_job, self.agents.alarm_at))
            self.agents.ring_if_due()
            self.watcher.look_beside_a_job()

    def advance(self, until):
        """Let servers die and systemd restart them, up to that moment."""
        while (moment := self._next_change()) <= until:
            self.clock.now = max(self.clock.now, moment)
            self._make_changes()
        self.clock.now = max(self.clock.now, until)
        self.door.note_the_last_request()

    def leap(self, seconds):
        """Pass a long time at once. A crash loop goes round only once in it."""
        self.clock.now += seconds
        for server in self.servers.values():
            server.put_off_its_flaw(seconds)
        self._make_changes()

    def start(self, service):
        if service in SERVICES:
            self.door.start(service)
            return
        if service in self.servers:
            return
        self.restarts_due.pop(service, None)
        in_service = service not in (programs.TRIAL, SECOND_SERVICE)
        program = self.program_for(service)
        if program is None or "binary" in program.lacks(self.cpu_flags):
            self.tell(f"the launcher refuses {service}")
            self.crashes[service] = self.crashes.get(service, 0) + 1
            self._record_start(service, Start(in_service, None, can_start=False))
            self.exit_statuses[service] = programs.CANNOT_RUN
            return
        lacks = program.lacks(self.cpu_flags)
        if self.holds(program.port):
            lacks.add("port")
        self.tell(f"{service} starts {str(program.commit)[:9]} ({program.flaw}), lacking {lacks or 'nothing'}")
        self._record_start(service, Start(in_service, program, can_start=not lacks))
        self.exit_statuses.pop(service, None)
        self.servers[service] = Server(self.new_pid(), program, self.clock, in_service, fails_to_load=bool(lacks))
        if in_service:
            self.last_program = program
            self.servers[service].set_traffic(self.has_traffic)
            self.servers[service].has_a_regular_client = self.has_a_regular_client

    def stop(self, service):
        if service in SERVICES:
            self.door.stop(service)
        self.restarts_due.pop(service, None)
        self.exit_statuses.pop(service, None)
        self.crashes.pop(service, None)
        if service not in self.servers:
            return
        server = self._end(service)
        self.tell(f"{service} is stopped")
        if server.in_service and server.is_working:
            self.records.append(Stop(server.program, server.program.lacks(self.cpu_flags), server.is_busy))

    def crash(self, service, status=-signal.SIGSEGV):
        self.tell(f"{service} dies")
        self._end(service)
        self.exit_statuses[service] = status
        self.crashes[service] = self.crashes.get(service, 0) + 1
        if self.has_systemd and service not in (programs.TRIAL, THEIRS):
            # Ever more slowly than systemd does, since a loop of hours would cost too much.
            self.restarts_due[service] = self.clock.now + min(RESTART_SECONDS * self.crashes[service], 60)

    def lose_power(self):
        self.tell("the machine goes down")
        self.records.append(Doubt())
        self.agents.forget_all()
        self.watcher.end()
        self.door.lose_both()
        for service in list(self.servers):
            self.crash(service)
        if self.has_systemd:  # whereas a pid file that is left behind still counts as a crash
            self.crashes.clear()
        for by_service in (self.exit_statuses, self.restarts_due):
            by_service.clear()
        self.clock.now += 30
        self.clock.booted_at = self.clock.now
        self.boots += 1

    def boot(self):
        if self.has_systemd:
            for service in sorted(self.units - self.held):
                self.start(service)
            self.watcher.start()
            self.watcher.pass_time(60)
        self.agents.check()

    def holds(self, port):
        return self.server_at(port) is not None or port in self.door.ports

    def public_port_of(self, program):
        return program.port - INNER_PORTS_ABOVE if self.has_door else program.port

    def server_at(self, port):
        return next((server for server in self.servers.values() if server.port == port), None)

    def server_with(self, pid):
        return next((server for server in self.servers.values() if server.pid == pid), None)

    def program_for(self, service):
        """Ask the real launcher what it would become."""
        if not self.layout.agent.exists():
            return None
        try:
            launcher.launch(self.layout, service)
        except Became as became:
            return self.program_of(became.args[0])
        return None

    def program_of(self, argv):
        return Program.of(argv, self._binaries)

    def _record_start(self, service, start):
        if service != SECOND_SERVICE:  # which the watch may start in the middle of anything
            self.records.append(start)

    def _end(self, service):
        server = self.servers.pop(service)
        self._others_cpu_seconds += server.cpu_seconds()  # the kernel's total never falls
        self.watcher.hurry()
        return server

    def _next_change(self):
        deaths = [server.dies_at for server in self.servers.values()]
        return min([math.inf, *deaths, *self.restarts_due.values()])

    def _make_changes(self):
        for service, server in list(self.servers.items()):
            if server.dies_at <= self.clock.now:
                self.crash(service, status=1)
        for service, moment in list(self.restarts_due.items()):
            if moment <= self.clock.now:
                self.start(service)
