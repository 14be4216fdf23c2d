"""Faults of a host that llamawright looks after: servers that are down, and checks that no longer run."""

import os
import time
from collections.abc import Iterator

from ..launcher import features_lost, slot_of
from ..layout import Layout
from ..request import load_setup
from ..services import supervisor_named
from ..services.systemd import Systemd
from ..state import State, load_state
from ..system import accounts
from ..system.files import read_text
from .faults import DAY, REBUILD
from .findings import Finding

LONGEST_SILENCE = 3 * DAY  # the check runs daily


def of_installation(layout: Layout) -> list[Finding]:
    """Looked at as its owner: only they see their systemd, and root should not act on what their files say."""
    if not layout.state.exists():
        return []

    def look() -> list[Finding]:
        os.environ["XDG_RUNTIME_DIR"] = f"/run/user/{os.geteuid()}"
        return list(_faults(layout))

    owner = layout.root.stat().st_uid if os.geteuid() == 0 else os.geteuid()
    return accounts.run_as(accounts.with_id(owner), list[Finding], look)


def _faults(layout: Layout) -> Iterator[Finding]:
    state = load_state(layout)
    if not state.incumbents() or not state.supervisor:
        return
    supervisor = supervisor_named(state.supervisor, layout, load_setup(layout))
    for name, generation in state.incumbents().items():
        slot, title = slot_of(name), f"{state.name}, `{name}`"
        stopped_by_a_job = state.servers[name].paused and not state.servers[name].start_failed
        if supervisor.pid(slot) or supervisor.has_proxy(slot) or stopped_by_a_job:
            continue
        if lost := features_lost(generation.build):
            cause = f"The build uses {', '.join(lost)}, which the CPU no longer has."
            yield Finding("foreign-build", "high", cause, "The server cannot start.", REBUILD, title)
        else:
            fix = f"See why with logs --host {state.name}; provision starts it."
            yield Finding("down", "high", "The server is not running.", "It has no process.", fix, title)
    yield from _silent_timer(layout, state, supervisor if isinstance(supervisor, Systemd) else None)


def _silent_timer(layout: Layout, state: State, systemd: Systemd | None) -> Iterator[Finding]:
    cause = f"{state.name} no longer checks whether it needs a rebuild."
    if systemd:
        timers = [systemd.unit(name, "timer") for name in ("rebuild", "check")]
        if stopped := [timer for timer in timers if not systemd.systemctl("is-active", timer).ok]:
            fix = f"Run provision --host {state.name}, or: systemctl --{state.scope} start {' '.join(stopped)}"
            yield Finding("timer", "medium", cause, f"{' and '.join(stopped)}: not active.", fix)
            return
    last = max(path.stat().st_mtime for path in (layout.checked, layout.agent, layout.state) if path.exists())
    silence = min(time.time() - last, float(read_text("/proc/uptime").split()[0]))  # it may have been switched off
    if silence > LONGEST_SILENCE and (layout.checked.exists() or not systemd):
        fix = (
            f"See why: journalctl -u {systemd.unit('rebuild')}"
            if systemd
            else "Add the cron lines that provision prints."
        )
        yield Finding("timer", "medium", cause, f"No check has run for {silence // DAY:.0f} days.", fix)
