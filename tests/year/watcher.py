"""The watch's process: the real `Watch`, in a loop that the simulation turns, and what keeps that running."""

import math
from contextlib import suppress

from llamawright.agent.jobs.events import Events
from llamawright.agent.system import archive
from llamawright.agent.system.files import stamp_of
from llamawright.agent.watch import process
from llamawright.agent.watch.watch import Watch
from tests.year.agents import NOWHERE, Agent
from tests.year.clock import MINUTE
from tests.year.records import Amnesia, Doubt

INTERVAL = 20
SYSTEMD_RESTARTS_AFTER = 10
CRON_RUNS_EVERY = 5 * MINUTE


class Watcher:
    def __init__(self, machine):
        self.machine = machine
        self.pid = None
        self.is_looking = False
        self._could_save = True  # at its last look
        self._watch = None
        self._agent = None  # the stamp of the file that it runs from
        self._due_at = math.inf  # its next look or, if it is dead, its revival

    @property
    def next_look_beside_a_job(self):
        return math.inf if self.is_looking or self.pid is None else self._due_at

    def start(self):
        layout = self.machine.layout
        if self.pid or not layout.agent.exists():
            return
        with suppress(OSError):
            layout.watch_lock.touch()
        self.machine.tell("the watch starts")
        if self.machine.disk.is_read_only:
            self.machine.records.append(Doubt())
        self.pid = self.machine.new_pid()
        self._due_at = self.machine.clock.now
        with self.machine.agents.process(Agent(self.pid, "watch")):
            process._mark(layout)

    def end(self):
        if self.pid and not self._could_save:
            self.machine.records.append(Amnesia())
        self.pid = None
        self._watch = None
        self._due_at = self.machine.clock.now + (
            SYSTEMD_RESTARTS_AFTER if self.machine.has_systemd else CRON_RUNS_EVERY
        )

    def hurry(self):
        """Look within a second, as the real loop does when a process ends or the state changes."""
        if self.pid:
            self._due_at = min(self._due_at, self.machine.clock.now + 1)

    def look_beside_a_job(self):
        if self.machine.clock.now >= self.next_look_beside_a_job:
            self._look()

    def pass_time(self, seconds):
        """End with a look. Of those that are due before it, only the first is made."""
        machine = self.machine
        until = machine.clock.now + seconds
        if self._due_at < machine.clock.now + INTERVAL / 2:
            machine.advance(self._due_at)
            self._take_a_turn()
        machine.advance(until)
        self._take_a_turn()

    def _take_a_turn(self):
        machine = self.machine
        if self.pid is None and machine.clock.now >= self._due_at:
            self._revive()
        if self.pid:
            self._look()
        machine.agents.run_waiting()

    def _revive(self):
        if self.machine.has_systemd:
            self.start()
            return
        self._due_at = self.machine.clock.now + CRON_RUNS_EVERY
        self.machine.agents.detach("cron", archive.command(self.machine.layout.agent, "watch"))
        self.machine.agents.run_waiting()

    def _look(self):
        machine = self.machine
        self._due_at = machine.clock.now + INTERVAL
        self.is_looking = True
        with machine.agents.process(Agent(self.pid, "watch")):
            agent = stamp_of(machine.layout.agent)
            if self._watch is None or agent != self._agent:  # a new agent takes over, with none of its memory
                if self._watch:
                    self._watch.hand_over()
                    if machine.disk.is_read_only:
                        machine.records.append(Doubt())
                self._agent = agent
                self._watch = Watch(machine.layout, Events(NOWHERE))
            process._mark(machine.layout)
            self._watch.look()
        self._could_save = not machine.disk.is_read_only
        self.is_looking = False
