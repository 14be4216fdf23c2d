"""The keeper's errands: loading a server for a request, and unloading one that is idle."""

import time

from ..door import traffic
from ..door.folder import Folder
from ..host import Host
from ..jobs.lock import holder_of
from ..store.state import load_state
from ..system import locks
from . import loaded, needs, serving, state, transitions

SECONDS_TO_GET_IN = 0.3  # for the requests that were waiting, before it may be unloaded again


def load(host: Host, name: str) -> bool:
    """Return whether it now runs. It does not while a job has it, or has the memory."""
    with locks.opened(host.layout.admission_lock) as admission:
        locks.take(admission)
        host.state = load_state(host.layout)
        if not state.is_unloaded(host, name):
            return True
        server = host.state.servers[name]
        plan = loaded.plan_for(host, host.state.incumbents()[name])
        if server.paused or server.switch or plan.waits_for_a_job:
            return False
        with transitions.admitted(host, name, plan, admission):
            transitions.wait_until_ready(host, name)
            time.sleep(SECONDS_TO_GET_IN)
    return True


def unload_if_idle(host: Host, name: str) -> bool:
    """Leave it loaded if a job may be measuring it, or it might not load again."""
    with locks.holding(host.layout.admission_lock):
        host.state = load_state(host.layout)
        incumbent = host.state.incumbents()[name]
        idle_for = time.time() - traffic.last_use(Folder.of(host.layout), name)
        is_in_use = traffic.has_open_requests(serving.client_of(incumbent).port)
        if is_in_use or idle_for < (incumbent.settings.idle_unload or 0):
            return False
        if holder_of(host.layout) or not state.is_running(host, name):
            return False
        if needs.why_it_would_not_start(host, incumbent):
            return False
        transitions.unload(host, name)
    return True
