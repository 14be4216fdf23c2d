"""The llama-server that the owner started by hand, which ours may take over from."""

import os

from llamawright.agent.system.processes import Process
from tests.year.disk import THEIR_MODEL
from tests.year.host_file import THEIR_PORT
from tests.year.records import TheirStart, TheirStop
from tests.year.server import Program, Server

THEIRS = "theirs"  # its name among the machine's servers
THEIR_KEY = "their-key"


def but_for_theirs(keys):
    return keys - {THEIR_KEY} or keys


class TheirServer:
    def __init__(self, machine):
        self.machine = machine
        self.binary = machine.disk.models / "llama-server"
        words = (
            self.binary,
            "--model",
            machine.disk.models / THEIR_MODEL,
            "--port",
            THEIR_PORT,
            "--api-key",
            THEIR_KEY,
        )
        self.program = Program(tuple(map(str, words)))
        self.is_taken_over = False  # the agent stopped it, and has not tried to start it since

    @property
    def running(self):
        return self.machine.servers.get(THEIRS)

    @property
    def lacks(self):
        return self.program.lacks(self.machine.cpu_flags)

    def processes(self):
        return [Process(self.running.pid, os.geteuid(), self.program.argv, "/")] if self.running else []

    def start_by_hand(self):
        """Return whether it was started. The owner leaves alone one that was taken over."""
        if self.is_taken_over or self.machine.holds(THEIR_PORT):
            return False
        self.binary.write_text("llama.cpp")
        self.binary.chmod(0o755)
        self.start(self.program.argv)
        self.machine.advance(self.running.ready_at)
        return True

    def start(self, argv):
        assert tuple(argv) == self.program.argv
        machine = self.machine
        machine.tell(f"their server starts, lacking {self.lacks or 'nothing'}")
        if machine.holds(THEIR_PORT):
            return
        self.is_taken_over = False
        machine.records.append(TheirStart(can_start=not self.lacks))
        machine.servers[THEIRS] = Server(machine.new_pid(), self.program, machine.clock, False, bool(self.lacks))

    def stop(self):
        self.machine.effect("stop their server")
        self.machine.records.append(TheirStop(self.lacks))
        self.machine.stop(THEIRS)
        self.is_taken_over = True
