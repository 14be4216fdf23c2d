"""One look at the whole host. All that it must remember is in memory, so a bad disk is no bar."""

import time
from contextlib import suppress
from dataclasses import replace

from ..door import process as door
from ..door.record import has_door
from ..errors import Failure, as_failure
from ..host import Host
from ..jobs.lock import holder_of
from ..notify import metrics
from ..notify.outbox import Outbox, heartbeat
from ..progress import Reporter
from ..schedule import timing
from ..servers import needs
from ..servers.access import known_as
from ..servers.recovery import needs_recovery
from ..servers.state import (
    ServerState,
    load_failure,
    recorded_state,
)
from ..services.supervisor import is_alive
from ..store import history
from ..store.applied import load_setup, setup_or_defaults
from ..store.layout import Layout
from ..store.programs import DOOR, LOADER, service_of
from ..store.records import (
    Alert,
    Observation,
    WatchRecord,
    alerts_of_the_disk,
    load_record,
    save_record,
)
from ..store.state import boot_id
from ..system import debug_log
from ..system.files import is_read_only
from . import alerts, maintenance
from .alerts import OpenAlerts
from .maintenance import Maintenance
from .monitor import ServerMonitor

INTERVALS_BETWEEN_WRITES = 3  # where nothing has changed
INTERVALS_BETWEEN_RECOVERIES = 3
MOST_LOADS = 30  # that the door has had made of late


class Watch:
    def __init__(self, layout: Layout, reporter: Reporter) -> None:
        self.layout = layout
        self.reporter = reporter
        self.setup = setup_or_defaults(layout)
        self._record = load_record(layout)
        # A disk that refused the end of an alert is often made writable by a reboot.
        may_be_stale = is_read_only(layout.root) or self._record.boot != boot_id()
        self._alerts = OpenAlerts(dict(self._record.alerts), may_be_stale)
        self._outbox = Outbox()
        self._maintenance = Maintenance()
        self._monitors: dict[str, ServerMonitor] = {}
        self._holder_pid: int | None = None
        self._door_pids: list[int] = []
        self._write_due_at = 0.0
        self._recovery_due_at = 0.0
        self._heartbeat_due_at = 0.0

    @property
    def pids(self) -> list[int]:
        """The processes whose end calls for a look."""
        pids = [monitor.observation.pid for monitor in self._monitors.values()]
        return list(filter(None, [*pids, *self._door_pids, self._holder_pid]))

    @property
    def awaits_a_load(self) -> bool:
        watched = [monitor.health_probe for monitor in self._monitors.values()]
        return any(health_probe and not health_probe.was_ready for health_probe in watched)

    def look(self) -> None:
        wrong: dict[str, Alert] = {alert.id: alert for alert in alerts_of_the_disk(self.layout)}
        host = self._load_host(wrong)
        if late := timing.late_work(self.layout):
            wrong["late"] = alerts.of_late_work(late)
        wrong |= self._look_at_the_door(host)
        if host.lost_state:
            self._monitors = {}  # the time in which they go unwatched must not count against them
        else:
            self._see_to_recovery(host)
            wrong |= self._look_at_servers(host)
        for topic, alert in self._alerts.open.items():
            if alert.server and _is_unknown(host, alert.server):  # so it is not known to be over
                wrong[topic] = alert
        self._tell(host, wrong)
        self._write_down(host)
        self._beat(host)
        if not host.lost_state:
            self._maintenance.see_to(host, self._record, next(iter(self._door_pids), None))

    def hand_over(self) -> None:
        """Write what the disk may have refused so far, for the watch that comes next."""
        self._outbox.save()
        with suppress(OSError):
            save_record(self.layout, self._record)

    def _load_host(self, wrong: dict[str, Alert]) -> Host:
        try:
            self.setup = load_setup(self.layout)
        except Failure as failure:
            wrong["state"] = alerts.lost_file(failure)
        host = Host(self.layout, self.setup, self.reporter, needs_state=False)
        if host.lost_state:
            wrong["state"] = alerts.lost_file(host.lost_state)
        return host

    def _see_to_recovery(self, host: Host) -> None:
        holder = holder_of(self.layout)
        self._holder_pid = holder.pid if holder else None
        now = time.monotonic()
        if holder or not needs_recovery(host):
            self._recovery_due_at = 0
        elif now >= self._recovery_due_at and not is_read_only(self.layout.root):
            self._recovery_due_at = now + INTERVALS_BETWEEN_RECOVERIES * host.spec.watch.interval
            maintenance.recover(host)

    def _look_at_the_door(self, host: Host) -> dict[str, Alert]:
        if not has_door(self.layout):
            self._door_pids = []
            return {}
        has_crashed = not all(map(is_alive, self._door_pids))
        try:
            with debug_log.written_to(self.layout.debug_log):
                door.repair(host)
        except (Failure, OSError) as error:
            self._door_pids = []
            return {"door": alerts.of_the_door(as_failure(error))}
        if has_crashed or not self._door_pids:
            self._door_pids = list(filter(None, map(host.supervisor.pid, (DOOR, LOADER))))
        for service in (DOOR, LOADER):
            host.supervisor.trim_log(service)
        wrong = {"door": alerts.of_a_crashed_door()} if has_crashed else {}
        running = door.greeting(host)
        if running and running.loads > MOST_LOADS:
            wrong["thrashing"] = alerts.of_thrashing(running.loads)
        return wrong

    def _look_at_servers(self, host: Host) -> dict[str, Alert]:
        incumbents = host.state.incumbents()
        self._monitors = {name: self._monitor(name) for name in incumbents}
        wrong = {}
        for name, monitor in self._monitors.items():
            host.supervisor.trim_log(service_of(name))
            alert = monitor.look(host)
            if failure := load_failure(host, name):
                alert = alerts.of_a_failed_load(host, name, failure)
                monitor.note_a_failed_load(host)
            if not monitor.is_as_wanted:  # so what was told of it is not over
                alert = alert or self._alerts.open.get(_health_of(name))
            if alert:
                wrong[_health_of(name)] = alert
            topic = f"files of {name}"
            state = recorded_state(self.layout, host.state, name)
            incumbent_serves = monitor.observation.up and state is not ServerState.SWITCHING
            if state is ServerState.STOPPED or not (incumbent_serves or topic in self._alerts.open):
                continue
            if lack := needs.what_it_lacks(host, incumbents[name]):
                wrong[topic] = alerts.fragile(name, lack)
        return wrong

    def _monitor(self, name: str) -> ServerMonitor:
        if name in self._monitors:
            return self._monitors[name]
        earlier = self._record.servers.get(name, Observation())
        return ServerMonitor(name, earlier.restarts, self._alerts.open.get(_health_of(name)))

    def _tell(self, host: Host, wrong: dict[str, Alert]) -> None:
        self._outbox.retry(host)
        for run in self._alerts.news(host, wrong):
            self.reporter.note(run.headline)
            with suppress(OSError):
                history.append(self.layout.history, run)
            self._outbox.post(host, run)
            self._heartbeat_due_at = 0  # the end of one alert has told a ping that all is well

    def _write_down(self, host: Host) -> None:
        observations = {name: monitor.observation for name, monitor in self._monitors.items()}
        record = WatchRecord(self._record.at, observations, dict(self._alerts.open), boot_id())
        now = time.monotonic()
        if record == self._record and now < self._write_due_at:
            return
        self._record = replace(record, at=time.time())
        self._write_due_at = now + (INTERVALS_BETWEEN_WRITES - 0.5) * host.spec.watch.interval
        try:
            save_record(self.layout, self._record)
        except OSError:
            self._write_due_at = now
        metrics.write(host, self._record)

    def _beat(self, host: Host) -> None:
        now = time.monotonic()
        if now >= self._heartbeat_due_at:
            watch = host.spec.watch
            self._heartbeat_due_at = now + watch.heartbeat - watch.interval / 2
            heartbeat(host, is_well=not self._alerts.open and not host.state.stalled)


def _is_unknown(host: Host, name: str) -> bool:
    """Whether the state has lost a server that the owner may still want."""
    settings = host.spec.servers.get(name)  # which may be from before it was renamed
    is_forgotten = settings is not None and not host.state.incumbent(known_as(host, name, settings))
    return bool(host.lost_state) or is_forgotten


def _health_of(name: str) -> str:
    return f"health of {name}"
