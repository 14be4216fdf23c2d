"""The two kinds of supervisor, for simulated processes. Each has the habits of the real one."""

from llamawright.agent.services.supervisor import Condition, Supervisor
from llamawright.agent.store.programs import TRIAL


class Simulated(Supervisor):
    def __init__(self, machine, layout, setup):
        super().__init__(layout, setup)
        self.machine = machine

    def start(self, slot):
        self.machine.effect(f"start {slot}")
        self._start(slot)

    def stop(self, slot):
        self.machine.effect(f"stop {slot}")
        self.machine.stop(slot)

    def pid(self, slot):
        server = self.machine.servers.get(slot)
        return server.pid if server else self.machine.door.pids.get(slot)

    def exit_status(self, slot):
        return self.machine.exit_statuses.get(slot)

    def detach(self, name, argv, afterwards=(), yielding=True):
        self.machine.effect(f"detach {name}")
        self.machine.agents.detach(name, argv, afterwards)

    def start_watch(self, argv):
        self.machine.effect("start the watch")
        self.machine.watcher.start()

    def forget(self, slot):
        self.stop(slot)

    def _start(self, slot):
        self.machine.agents.stop_oversleeping()
        self.machine.watcher.hurry()
        self.machine.start(slot)


class LikeBackground(Simulated):
    """It restarts nothing, and needs to write its pid files."""

    def start(self, slot):
        if not self.pid(slot):
            self._pid_file(slot).touch()
        super().start(slot)

    def stop(self, slot):
        super().stop(slot)
        if self._pid_file(slot).exists():
            self._pid_file(slot).unlink()

    def condition(self, slot):
        return Condition(self.pid(slot), self.machine.crashes.get(slot, 0))

    def _pid_file(self, slot):
        return self.layout.run / f"{slot}.pid"


class LikeSystemd(Simulated):
    """It restarts what crashes, and starts only the units that are installed and not held."""

    restarts_what_crashes = True

    def restart(self, slot):
        self.stop(slot)
        self._start(slot)  # in the same step, so that no kill comes between

    def condition(self, slot):
        is_at_rest = not self.pid(slot) and not self.has_failed(slot) and slot in self.machine.units
        return Condition(self.pid(slot), self.machine.crashes.get(slot, 0), is_at_rest)

    def has_failed(self, slot):
        return slot in self.machine.exit_statuses

    def stopped_by_owner(self, slot):
        return self.condition(slot).is_at_rest

    def hold(self, slot, held):
        if held != (slot in self.machine.held):
            self.machine.effect(f"hold {slot}")
            self.machine.held ^= {slot}

    def is_held(self, slot):
        return slot in self.machine.held

    def forget(self, slot):
        self.stop(slot)
        self.machine.units.discard(slot)
        self.machine.held.discard(slot)

    def uninstall(self):
        for slot in sorted(self.machine.units):
            self.forget(slot)
        self.machine.watcher.end()

    def _start(self, slot):
        if not self.pid(slot) and slot in {TRIAL, *self.machine.units} - self.machine.held:
            self.machine.crashes.pop(slot, None)
            super()._start(slot)
