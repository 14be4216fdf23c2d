"""Faults of a host that llamawright looks after: failing servers, and checks that stopped."""

import os
import time
from collections.abc import Iterator

from ..host import Host
from ..notify.channels import stored_notifiers
from ..notify.messages import ADD_A_NOTIFIER
from ..progress import Reporter
from ..servers.state import (
    ServerState,
    state_of,
)
from ..services.systemd import Systemd
from ..store.applied import load_setup
from ..store.layout import Layout
from ..store.programs import features_lost
from ..store.records import is_watched, open_alerts
from ..store.state import Build, State, StateLost, is_set_up, load_state
from ..system import accounts
from ..system.files import read_text
from .faults import DAY, REBUILD
from .findings import Finding

LONGEST_SILENCE = 3 * DAY  # the check runs daily


def of_installation(layout: Layout, reporter: Reporter) -> list[Finding]:
    """Find the faults of the installation in that layout, if there is one.

    This runs as its owner: only they see their systemd, and root should not act on their files.
    """
    if not is_set_up(layout):
        return []

    def look() -> list[Finding]:
        os.environ["XDG_RUNTIME_DIR"] = f"/run/user/{os.geteuid()}"
        return list(_faults(layout, reporter))

    owner = layout.root.stat().st_uid if os.geteuid() == 0 else os.geteuid()
    return accounts.run_as(accounts.with_id(owner), list[Finding], look)


def _faults(layout: Layout, reporter: Reporter) -> Iterator[Finding]:
    try:
        state = load_state(layout)
    except StateLost as lost:
        yield Finding("state", "high", "The host's records are lost.", lost.cause, lost.fix)
        return
    if not state.incumbents() or not state.supervisor:
        return
    host = Host(layout, load_setup(layout), reporter)
    down = []
    for name, generation in state.incumbents().items():
        if state_of(host, name) in (ServerState.DOWN, ServerState.STOPPED_BY_HAND):
            down.append(name)
            yield _why_down(state, name, generation.build)
    if not stored_notifiers(layout):
        cause = f"{state.name} tells nobody when a server fails or a rebuild is rejected."
        yield Finding("no-notifier", "medium", cause, "It has no notifier.", ADD_A_NOTIFIER)
    yield from _of_the_watch(layout, state, down)
    systemd = host.supervisor if isinstance(host.supervisor, Systemd) else None
    if finding := _stopped_timers(state, systemd) or _overdue_check(layout, state, systemd):
        yield finding


def _of_the_watch(layout: Layout, state: State, down: list[str]) -> Iterator[Finding]:
    """Repeat its open alerts, less those of the servers that have been found down already."""
    if not is_watched(layout):
        yield Finding(
            "watch",
            "medium",
            cause=f"Nothing on {state.name} would notice a server that hangs or fails.",
            evidence="The process that watches them is not running.",
            fix=f"Run `llamawright provision --host {state.name}`.",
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
        fix=f"See why with `llamawright logs --host {state.name}`, and start it with "
        f"`llamawright start --host {state.name}`.",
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
        fix=f"Run `llamawright provision --host {state.name}`, or: {start}",
    )


def _overdue_check(layout: Layout, state: State, systemd: Systemd | None) -> Finding | None:
    silence = _seconds_of_silence(layout)
    if silence <= LONGEST_SILENCE:
        return None
    if not systemd:
        fix = "Add the cron lines that `llamawright provision` prints."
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
