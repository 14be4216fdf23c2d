"""Watching a server for a while after its promotion, to see whether it keeps crashing."""

import time
from pathlib import Path

from .. import archive
from ..host import Host
from ..launcher import slot_of
from ..state import load_state
from ..system import locks

CRASHES_IN_A_LOOP = 3
INTERVAL = 1


def crash_loops(host: Host, name: str) -> bool:
    """Returns when the probation is over, or once the server has crashed too often."""
    watched, crashes = host.state.servers[name].current, 0
    watch = host.supervisor.watch_for_crashes(slot_of(name))
    with (host.layout.run / f"probation-{name}-{watched}").open("ab") as claim:
        if not locks.try_to_take(claim):
            return False  # it has a watcher already
        while crashes < CRASHES_IN_A_LOOP:
            time.sleep(INTERVAL)
            server = load_state(host.layout).servers.get(name)
            if not server or server.current != watched or time.time() > server.probation_until:
                break
            if not server.paused:
                crashes += watch()
        Path(claim.name).unlink(missing_ok=True)
    return crashes >= CRASHES_IN_A_LOOP


def start_probation(host: Host, name: str) -> None:
    if host.state.servers[name].probation_until > time.time():
        host.supervisor.detach(f"probation-{time.time_ns()}", archive.command(host.layout.agent, "probation", name))
