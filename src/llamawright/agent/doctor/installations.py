"""Faults of a host that llamawright looks after: failing servers, and checks that stopped."""

import os
import time
from collections.abc import Iterator

from ..services import supervisor_named
from ..services.systemd import Systemd
from ..store.applied import load_setup
from ..store.layout import Layout
from ..store.programs import features_lost, service_of
from ..store.records import is_watched, open_alerts
from ..store.state import Build, State, StateLost, is_set_up, load_state
from ..system import accounts
from ..system.files import read_text
from .faults import DAY, REBUILD
from .findings import Finding

LONGEST_SILENCE = 3 * DAY  # the check runs daily


def of_installation(layout: Layout) -> list[Finding]:
    """Find the faults of the installation in that layout, if there is one.

    This runs as its owner: only they see their systemd, and root should not act on their files.
    """
    if not is_set_up(layout):
        return []

    def look() -> list[Finding]:
        os.environ["XDG_RUNTIME_DIR"] = f"/run/user/{os.geteuid()}"
        return list(_faults(layout))

    owner = layout.root.stat().st_uid if os.geteuid() == 0 else os.geteuid()
    return accounts.run_as(accounts.with_id(owner), list[Finding], look)


def _faults(layout: Layout) -> Iterator[Finding]:
    try:
        state = load_state(layout)
    except StateLost as lost:
        yield Finding("state", "high", "The host's state is lost.", lost.cause, lost.fix)
        return
    if not state.incumbents() or not state.supervisor:
        return
    supervisor = supervisor_named(state.supervisor, layout, load_setup(layout))
    down = []
    for name, generation in state.incumbents().items():
        service = service_of(name)
        is_up = (
            supervisor.pid(service)
            or supervisor.has_proxy(service)
            or layout.unloaded(service).exists()
        )
        server = state.servers[name]
        if not is_up and not server.paused and not server.stopped:
            down.append(name)
            yield _why_down(state, name, generation.build)
    yield from _of_the_watch(layout, state, down)
    systemd = supervisor if isinstance(supervisor, Systemd) else None
    if finding := _stopped_timers(state, systemd) or _overdue_check(layout, state, systemd):
        yield finding


def _of_the_watch(layout: Layout, state: State, down: list[str]) -> Iterator[Finding]:
    """Repeat its open alerts, less those of the servers that have been found down already."""
    if not is_watched(layout):
        yield Finding(
            "watch",
            "medium",
            cause=f"Nothing on {state.name} would notice a server that hangs or fails.",
            evidence="The watch is not running.",
            fix=f"Run provision --host {state.name}.",
        )
        return
    for alert in open_alerts(layout):
        if alert.server not in down:
            title = f"{state.name}, `{alert.server}`" if alert.server else None
            cause = f"{state.name}: {alert.headline}."
            yield Finding(alert.id, "high", cause, alert.cause, alert.fix, title)


def _why_down(state: State, name: str, build: Build) -> Finding:
    title = f"{state.name}, `{name}`"
    if lost := features_lost(build):
        return Finding(
            "foreign-build",
            "high",
            cause=f"The build uses {', '.join(lost)}, which the CPU no longer has.",
            evidence="The server cannot start.",
            fix=REBUILD,
            server=title,
        )
    return Finding(
        "down",
        "high",
        cause="The server is not running.",
        evidence="It has no process.",
        fix=f"See why with logs --host {state.name}; the start task starts it.",
        server=title,
    )


def _stopped_timers(state: State, systemd: Systemd | None) -> Finding | None:
    if not systemd:
        return None
    timers = [systemd.unit(name, "timer") for name in ("rebuild", "check")]
    stopped = [timer for timer in timers if not systemd.systemctl("is-active", timer).ok]
    if not stopped:
        return None
    start = f"systemctl --{state.scope} start {' '.join(stopped)}"
    return _no_longer_checks(
        state,
        evidence=f"{' and '.join(stopped)}: not active.",
        fix=f"Run provision --host {state.name}, or: {start}",
    )


def _overdue_check(layout: Layout, state: State, systemd: Systemd | None) -> Finding | None:
    silence = _seconds_of_silence(layout)
    if silence <= LONGEST_SILENCE:
        return None
    if not systemd:
        fix = "Add the cron lines that provision prints."
    elif layout.checked.exists():
        fix = f"See why: journalctl -u {systemd.unit('rebuild')}"
    else:
        return None  # the timers are active, and no check has been recorded yet
    evidence = f"No check has run for {silence // DAY:.0f} days."
    return _no_longer_checks(state, evidence, fix)


def _seconds_of_silence(layout: Layout) -> float:
    """Measure the time since the last check or change, or since boot if that came later."""
    files = (layout.checked, layout.agent, layout.state)
    last_activity = max(path.stat().st_mtime for path in files if path.exists())
    uptime = float(read_text("/proc/uptime").split()[0])
    return min(time.time() - last_activity, uptime)


def _no_longer_checks(state: State, evidence: str, fix: str) -> Finding:
    cause = f"{state.name} no longer checks whether it needs a rebuild."
    return Finding("timer", "medium", cause, evidence, fix)
