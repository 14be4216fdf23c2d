"""One server under watch: what is wrong with it, and what is done about that."""

import time

from ..door.table import MOST_SENDS
from ..errors import Failure
from ..host import Host
from ..servers import activity, transitions
from ..servers.probation import CRASHES_IN_A_LOOP, is_on_probation
from ..servers.state import ServerState, is_loading, recorded_state, state_of
from ..services.supervisor import Condition, is_alive
from ..store.programs import service_of
from ..store.records import Alert, Fault, Observation
from ..system import debug_log, locks
from . import alerts, maintenance
from .probe import HealthProbe

# Intervals to wait before each further restart. One that runs may be of some use to its clients.
PAUSES_WHEN_DEAD = (0, 0, 0, 1, 2, 4, 6)
PAUSES_WHEN_RUNNING = (0, 3, 9, 27, 81, 180)
INTERVALS_TO_RECOVER = 3
INTERVALS_BETWEEN_CHECKS = 180


class ServerMonitor:
    def __init__(self, name: str, restarts: int, told: Alert | None) -> None:
        self.name = name
        self.health_probe: HealthProbe | None = None
        self.fault: Fault | None = None  # until it has been seen well again
        self._alert = told  # for the owner
        self._first_fault: tuple[Alert, float] | None = None  # held until its restart has a result
        self._up = False
        self._is_at_rest = False
        self._restarts = restarts
        self._crashes: int | None = None  # the supervisor's count at the last look
        self._needs_restart = False
        self._was_ready = False  # since its last fault
        self._was_started_in_vain = False
        self._tries = 0
        self._tried_at = 0.0
        self._well_since: float | None = None
        self._strikes: dict[str | None, int] = {}  # on probation, by generation
        self._check_due_at = 0.0
        self._crashed_at = 0.0
        self._repeats = MOST_SENDS  # crashes excused since the last that counted

    @property
    def observation(self) -> Observation:
        pid = self.health_probe.pid if self.health_probe else None
        return Observation(pid, self._up, self.fault, self._restarts)

    @property
    def is_as_wanted(self) -> bool:
        """Whether it answers, or is not meant to run."""
        is_suspect = self.health_probe is not None and bool(
            self.health_probe.token_probe.last_error
        )
        return self._is_at_rest or (self._up and not is_suspect)

    def look(self, host: Host) -> Alert | None:
        """Look at the server, and restart it if need be. Returns what its owner should know."""
        recorded = recorded_state(host.layout, host.state, self.name)
        self._is_at_rest = False
        # Whoever loads it sees to a failure, and gives the cause.
        if (recorded and recorded.is_with_a_job) or is_loading(host, self.name):
            self._leave_to_its_job(host, recorded)
            return self._alert
        condition = self._condition(host)
        if recorded is ServerState.STOPPED or condition.is_at_rest:
            self._leave_at_rest(host)
            return None
        if fault := self._examine(host, condition):
            self._note_fault(host, fault)
        if self._needs_restart:
            self._restart_if_due(host, condition.pid)
        return self._news(host)

    def note_a_failed_load(self, host: Host) -> None:
        self._up = False
        self._add_strikes(host, 1)

    def _condition(self, host: Host) -> Condition:
        """Ask the supervisor only once the process has gone, since that costs more."""
        if (
            self.health_probe
            and self._crashes is not None
            and is_alive(self.health_probe.pid)
            and self._up
        ):
            return Condition(self.health_probe.pid, self._crashes)
        return transitions.condition(host, self.name)

    def _follow(self, pid: int | None) -> HealthProbe | None:
        if pid is None:
            self.health_probe = None
        elif self.health_probe is None or self.health_probe.pid != pid:
            self.health_probe = HealthProbe(pid)
            self._up = False
            self._needs_restart = False
        return self.health_probe

    def _leave_to_its_job(self, host: Host, state: ServerState | None) -> None:
        """Only a new generation that hangs needs us, since its job would wait a long time."""
        self._crashes = 0  # as the job's stop leaves the count
        self._needs_restart = False
        generation = host.state.generation_to_run(self.name)
        health_probe = self._follow(host.supervisor.pid(service_of(self.name)))
        self._up = False
        if not (state is ServerState.SWITCHING and generation and health_probe):
            return
        reading = health_probe.read(host, generation, may_probe=False)
        self._up = reading == "well"
        if reading == "hung" and health_probe.was_ready:
            with debug_log.written_to(host.layout.debug_log):
                transitions.end_hung_switch(host, self.name, health_probe.pid)

    def _leave_at_rest(self, host: Host) -> None:
        self._is_at_rest = True
        self.health_probe = None
        self._crashes = 0
        self._needs_restart = False
        self._up = state_of(host, self.name) is ServerState.UNLOADED
        self._clear_fault()

    def _examine(self, host: Host, condition: Condition) -> Fault | None:
        """Return a fault that is new since the last look."""
        new_crashes = self._count_new(condition.crashes)
        health_probe = self._follow(condition.pid)
        if new_crashes > 0 or health_probe is None:
            self._up = False
            self._needs_restart = health_probe is None
            self._well_since = None
        if new_crashes > 0:
            self._add_strikes(host, self._without_repeats(host, new_crashes))
            if health_probe:
                self._restarts += new_crashes  # by the supervisor
            has_been_tried = self.fault is not None or self._tries > 0
            return "down" if has_been_tried and not self._was_ready else "crashed"
        if health_probe is None:
            return "down" if self._was_started_in_vain and self.fault != "down" else None
        self._was_started_in_vain = False
        return self._read_health_probe(host, health_probe)

    def _count_new(self, crashes: int) -> int:
        """Those before the first look may be an earlier boot's. A stop begins the count anew."""
        earlier = crashes if self._crashes is None else self._crashes
        self._crashes = crashes
        return crashes - earlier if crashes >= earlier else crashes

    def _read_health_probe(self, host: Host, health_probe: HealthProbe) -> Fault | None:
        generation = host.state.incumbents()[self.name]
        reading = health_probe.read(host, generation, not locks.is_held(host.layout.quiet_lock))
        self._was_ready = self._was_ready or health_probe.was_ready
        if reading == "well":
            self._note_health(host)
        if reading == "well" or reading == "unsure" or self._needs_restart:
            return None
        self._up = False
        self._needs_restart = True
        self._well_since = None
        self._add_strikes(host, CRASHES_IN_A_LOOP)
        return reading

    def _note_health(self, host: Host) -> None:
        self._up = True
        self._needs_restart = False
        self.fault = None
        now = time.monotonic()
        self._well_since = self._well_since or now
        if now - self._well_since >= INTERVALS_TO_RECOVER * host.spec.watch.interval:
            self._tries = 0
            self._check_due_at = 0

    def _note_fault(self, host: Host, fault: Fault) -> None:
        alert = alerts.of_fault(host, self.name, fault, self.health_probe)
        host.reporter.note(alert.headline)
        is_a_repeat = self.fault is not None or fault == "down"
        if is_a_repeat or self._alert:
            self._alert = alert
            self._first_fault = None
        else:
            self._first_fault = (alert, time.monotonic())
        self.fault = fault
        self._was_ready = False

    def _news(self, host: Host) -> Alert | None:
        """Hold a first fault back until the message can say how the restart went."""
        if self._first_fault:
            alert, found_at = self._first_fault
            has_waited = time.monotonic() - found_at >= host.spec.watch.patience
            if self.fault is None or has_waited:
                self._alert = alerts.with_its_result(alert, is_back=self.fault is None)
                self._first_fault = None
        news = self._alert
        if self._up:
            self._alert = None
        return news

    def _clear_fault(self) -> None:
        self.fault = None
        self._alert = None
        self._first_fault = None
        self._was_started_in_vain = False
        self._tries = 0

    def _without_repeats(self, host: Host, crashes: int) -> int:
        """The door sends a request again after a crash, and one request counts as one crash."""
        since, self._crashed_at = self._crashed_at, time.time() - host.spec.watch.interval
        is_a_repeat = activity.died_of_a_repeat(host, self.name, since)
        strikes = 0
        for _ in range(crashes):
            if is_a_repeat and self._repeats < MOST_SENDS - 1:
                self._repeats += 1
            else:
                self._repeats = 0
                strikes += 1
        return strikes

    def _add_strikes(self, host: Host, strikes: int) -> None:
        """Count faults against a new generation, and have it undone at the limit."""
        if not is_on_probation(host, self.name):
            return
        generation = host.state.servers[self.name].current
        self._strikes = {generation: self._strikes.get(generation, 0) + strikes}
        if self._strikes[generation] >= CRASHES_IN_A_LOOP:
            self._strikes = {}
            maintenance.undo(host, self.name)

    def _restart_if_due(self, host: Host, pid: int | None) -> None:
        interval = host.spec.watch.interval
        pauses = PAUSES_WHEN_RUNNING if pid else PAUSES_WHEN_DEAD
        pause = pauses[min(self._tries, len(pauses) - 1)] * interval
        now = time.monotonic()
        if self._tries and self.fault and now >= self._check_due_at:
            # A restart did not help, so perhaps the machine has changed under the build.
            self._check_due_at = now + INTERVALS_BETWEEN_CHECKS * interval
            maintenance.check(host)
        if now - self._tried_at >= pause:
            self._restart(host, pid)

    def _restart(self, host: Host, pid: int | None) -> None:
        with debug_log.written_to(host.layout.debug_log):
            try:
                if not transitions.replace_unless_held(host, self.name, pid):
                    return
            except (Failure, OSError) as error:
                debug_log.log_failure(f"the restart of {self.name}", error)
        self._tries += 1
        self._tried_at = time.monotonic()
        if self.fault:
            self._restarts += 1
        self._crashes = 0
        self._was_ready = False
        self._follow(host.supervisor.pid(service_of(self.name)))
        self._was_started_in_vain = self.health_probe is None
