"""Loading a server for a request, and unloading one that is idle."""

import time

from ..host import Host
from ..jobs.lock import holder_of
from ..store.state import load_state
from ..system import locks
from . import activity, loaded, transitions
from .state import (
    ServerState,
    state_of,
)

SECONDS_TO_GET_IN = 0.3  # for the requests that were waiting, before it may be unloaded again


def load(host: Host, name: str) -> bool:
    """Return whether it now runs. It does not while a job has it, or has the memory."""
    with locks.opened(host.layout.admission_lock) as admission:
        locks.take(admission)
        host.state = load_state(host.layout)
        state = state_of(host, name)
        if state is not ServerState.UNLOADED:
            return not state.is_with_a_job
        plan = loaded.plan_for(host, host.state.incumbents()[name])
        if plan.waits_for_a_job:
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
        idle_for = time.time() - activity.last_use(host, name)
        if activity.has_open_requests(incumbent) or idle_for < (
            incumbent.settings.idle_unload or 0
        ):
            return False
        if holder_of(host.layout) or not state_of(host, name).runs:
            return False
        if not transitions.has_a_way_back(host, name):
            return False
        transitions.unload(host, name)
    return True
