"""The agent's own processes. They share this one, and take turns: a job runs while its caller sleeps."""

import math
import os
import traceback
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from llamawright.agent.entry import cli
from llamawright.agent.system import archive, locks
from llamawright.agent.system.clock import Expired
from tests.year.records import Bug, Kill

NOWHERE = -1  # a descriptor for the progress that nobody reads
LONGEST_NAP = 10
MOST_IN_A_ROW = 20


@dataclass
class Agent:
    pid: int
    name: str
    argv: list[str] = field(default_factory=list)
    afterwards: list[str] = field(default_factory=list)
    parent: int | None = None
    alarm_at: float = math.inf
    nap: float = 0.0


class Agents:
    def __init__(self, machine):
        self.machine = machine
        self.running = []  # the last has the CPU, and the others are waiting for it
        self.waiting = []  # detached, and not yet begun

    @property
    def pid(self):
        return self.running[-1].pid if self.running else 1

    @property
    def can_be_killed(self):
        return bool(self.running) and not self.machine.watcher.is_looking

    @property
    def alarm_at(self):
        return self.running[-1].alarm_at if self.running else math.inf

    def is_alive(self, pid):
        return any(agent.pid == pid for agent in self.running)

    @contextmanager
    def process(self, agent):
        self.running.append(agent)
        try:
            yield
        except Exception:
            self.machine.records.append(Bug(traceback.format_exc()))
        finally:
            self.running.pop()

    def detach(self, name, argv, afterwards=()):
        self.waiting.append(Agent(self.machine.new_pid(), name, list(argv), list(afterwards), self.pid))
        if name.startswith("predecessor"):  # it takes no lock, so it need not wait for its turn
            self._run(self.waiting.pop())

    def check(self):
        """Run the timer's unit, or the cron line."""
        installed = self.machine.layout.agent
        recover = archive.command(installed, "recover") if self.machine.has_systemd else ()
        self.detach("check", archive.command(installed, "rebuild", "--if-due"), recover)
        self.run_waiting()

    def run_waiting(self):
        for _ in range(MOST_IN_A_ROW):
            if not self.waiting:
                return
            self._run(self.waiting.pop(0))
        raise AssertionError(f"The agent starts itself without end: {self.waiting}")

    def sleep(self, seconds):
        """Run what the sleeper started. Else oversleep, ever more, so that a long wait takes few polls."""
        sleeper = self.running[-1]
        children = [agent for agent in self.waiting if agent.parent == sleeper.pid]
        if children and self.can_be_killed and not locks.is_held(self.machine.layout.lock):
            self.waiting.remove(children[0])
            self._run(children[0])
            return
        sleeper.nap = min(max(2 * sleeper.nap, 0.25), LONGEST_NAP)
        self.machine.wait(max(seconds, sleeper.nap))

    def stop_oversleeping(self):
        self.running[-1].nap = 0

    @contextmanager
    def alarm(self, seconds):
        agent = self.running[-1]
        agent.alarm_at = self.machine.clock.now + seconds
        try:
            yield
        finally:
            agent.alarm_at = math.inf

    def ring_if_due(self):
        if self.machine.clock.now >= self.alarm_at:
            self.running[-1].alarm_at = math.inf
            raise Expired

    def kill_group(self, pid, signal):
        assert pid == self.machine.watcher.pid, "Jobs take turns here, so none can be at work to be killed."
        self.machine.watcher.end()

    def mourn(self):
        """Follow a kill of all that was running with what the supervisor runs afterwards."""
        self.machine.records.append(Kill())
        while self.running:
            if afterwards := self.running.pop().afterwards:
                self.detach("afterwards", afterwards)

    def forget_all(self):
        self.running.clear()
        self.waiting.clear()

    def _run(self, agent):
        _, _, path, *words = agent.argv
        self.machine.tell(f"agent {' '.join(words)}")
        with self.process(agent):
            if self.machine.has_systemd:
                os.environ["INVOCATION_ID"] = str(agent.pid)
            if Path(path).exists():
                cli.run(Path(path), words)
        self.machine.watcher.hurry()
        if agent.afterwards:
            self._run(Agent(self.machine.new_pid(), "afterwards", agent.afterwards))
