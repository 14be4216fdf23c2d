"""Watching a server for a while after its promotion, to see whether it keeps crashing."""

import time

from .. import archive
from ..host import Host
from ..launcher import slot_of
from ..state import load_state
from ..system import locks
from . import transitions

CRASHES_IN_A_LOOP = 3
SECONDS_BETWEEN_LOOKS = 1


def start_probation(host: Host, name: str) -> None:
    """Start the watcher, if the server's probation is not over."""
    if host.state.servers[name].probation_until > time.time():
        watcher = archive.command(host.layout.agent, "probation", name)
        host.supervisor.detach(f"probation-{time.time_ns()}", watcher)


def crash_loops(host: Host, name: str) -> bool:
    """Watch until the probation is over, or the server has crashed too often. Returns which."""
    watched = host.state.servers[name].current
    claim = host.layout.run / f"probation-{name}-{watched}"
    with claim.open("ab") as file:
        if not locks.try_to_take(file):
            return False  # it has a watcher already
        crashes = _count_crashes(host, name, watched)
        claim.unlink(missing_ok=True)
    return crashes >= CRASHES_IN_A_LOOP


def _count_crashes(host: Host, name: str, watched: str | None) -> int:
    crashes = 0
    crashes_since_last_look = host.supervisor.watch_for_crashes(slot_of(name))
    while crashes < CRASHES_IN_A_LOOP:
        time.sleep(SECONDS_BETWEEN_LOOKS)
        server = load_state(host.layout).servers.get(name)
        if not server or server.current != watched or time.time() > server.probation_until:
            break
        if server.paused:
            continue
        new_crashes = crashes_since_last_look()
        if new_crashes and not host.supervisor.restarts_what_crashes:
            transitions.start_without_waiting(host, name)
        crashes += new_crashes
    return crashes
