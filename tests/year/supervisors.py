"""The two kinds of supervisor, for simulated processes. Each has the habits of the real one."""

from llamawright.agent.services.supervisor import Condition, Supervisor
from llamawright.agent.store.programs import TRIAL


class Simulated(Supervisor):
    def __init__(self, machine, layout, setup):
        super().__init__(layout, setup)
        self.machine = machine

    def start(self, service):
        self.machine.effect(f"start {service}")
        self._start(service)

    def stop(self, service):
        self.machine.effect(f"stop {service}")
        self.machine.stop(service)

    def pid(self, service):
        server = self.machine.servers.get(service)
        return server.pid if server else self.machine.door.pids.get(service)

    def exit_status(self, service):
        return self.machine.exit_statuses.get(service)

    def detach(self, name, argv, afterwards=(), yielding=True):
        self.machine.effect(f"detach {name}")
        self.machine.agents.detach(name, argv, afterwards)

    def start_watch(self, argv):
        self.machine.effect("start the watch")
        self.machine.watcher.start()

    def forget(self, service):
        self.stop(service)

    def _start(self, service):
        self.machine.agents.stop_oversleeping()
        self.machine.watcher.hurry()
        self.machine.start(service)


class LikeBackground(Simulated):
    """It restarts nothing, and needs to write its pid files."""

    def start(self, service):
        if not self.pid(service):
            self._pid_file(service).touch()
        super().start(service)

    def stop(self, service):
        super().stop(service)
        if self._pid_file(service).exists():
            self._pid_file(service).unlink()

    def condition(self, service):
        return Condition(self.pid(service), self.machine.crashes.get(service, 0))

    def _pid_file(self, service):
        return self.layout.run / f"{service}.pid"


class LikeSystemd(Simulated):
    """It restarts what crashes, and starts only the units that are installed and not held."""

    restarts_what_crashes = True

    def restart(self, service):
        self.stop(service)
        self._start(service)  # in the same step, so that no kill comes between

    def condition(self, service):
        is_at_rest = not self.pid(service) and not self.has_failed(service) and service in self.machine.units
        return Condition(self.pid(service), self.machine.crashes.get(service, 0), is_at_rest)

    def has_failed(self, service):
        return service in self.machine.exit_statuses

    def stopped_by_owner(self, service):
        return self.condition(service).is_at_rest

    def hold(self, service, held):
        if held != (service in self.machine.held):
            self.machine.effect(f"hold {service}")
            self.machine.held ^= {service}

    def is_held(self, service):
        return service in self.machine.held

    def forget(self, service):
        self.stop(service)
        self.machine.units.discard(service)
        self.machine.held.discard(service)

    def uninstall(self):
        for service in sorted(self.machine.units):
            self.forget(service)
        self.machine.watcher.end()

    def _start(self, service):
        if not self.pid(service) and service in {TRIAL, *self.machine.units} - self.machine.held:
            self.machine.crashes.pop(service, None)
            super()._start(service)
