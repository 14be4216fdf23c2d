"""Loading a server for a request, and unloading one that is idle or that somebody asks to go."""

import time
from collections.abc import Callable
from contextlib import suppress

from ..door import control
from ..door.folder import Folder
from ..errors import Failure
from ..host import Abandoned, Host
from ..jobs.lock import holder_of
from ..store.state import load_state
from ..system import locks
from ..system.clock import wait_until
from . import activity, loaded, needs, serving, transitions
from .state import ServerState, recorded_state, state_of

SECONDS_TO_GET_IN = 0.3  # for the requests that were waiting, before it may be unloaded again


def load(host: Host, name: str, is_wanted: Callable[[], bool]) -> bool:
    """Return whether that is settled: it runs, or its callers can be told why it does not.

    It is not while a job has the server, or has the memory.
    """
    with locks.opened(host.layout.admission_lock) as admission:
        locks.take(admission)
        host.state = load_state(host.layout)
        state = state_of(host, name)
        if state is not ServerState.UNLOADED:
            return not state.is_with_a_job
        incumbent = host.state.incumbents()[name]
        if lack := needs.what_it_lacks(host, incumbent):  # so nothing is unloaded in vain
            transitions.give_up_loading(host, name, lack)
            return True
        plan = loaded.plan_for(host, incumbent)
        if plan.waits_for_a_job:
            return False
        _let_them_finish(host, plan.unload, name, is_wanted)
        host.is_wanted = is_wanted
        with transitions.admitted(host, name, plan, admission):
            _wait_for_it(host, name, is_wanted)
    return True


def unload_if_idle(host: Host, name: str) -> bool:
    """Leave it loaded if a job may be measuring it, or it might not load again."""
    with locks.holding(host.layout.admission_lock):
        host.state = load_state(host.layout)
        incumbent = host.state.incumbent(name)
        if incumbent is None:  # its first generation is still being proved
            return False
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


def unload_the_surplus(host: Host) -> None:
    """One that is never idle stays until the next load."""
    with locks.holding(host.layout.admission_lock):
        for name in loaded.surplus(host):
            with suppress(transitions.NeverIdle):
                transitions.unload(host, name, activity.BRIEF)


def would_unload(host: Host, name: str) -> bool:
    """Whether `unload` has anything to do. Raises the reason if the server must stay."""
    server = loaded.named(host, name)
    if server is None and not state_of(host, name).is_with_a_job:
        return False
    incumbent = host.state.incumbents().get(name)
    if server is None or server.is_lent or incumbent is None:
        cause = f"`{name}` stays loaded, since it is being tested or changed."
        raise Failure(cause, "Try again when that run has ended.")
    if server.is_pinned:
        cause = f"`{name}` stays loaded, since it is pinned."
        raise Failure(cause, "Remove `pinned` from its settings, and run `llamawright provision`.")
    if not incumbent.settings.behind_door:
        cause = f"`{name}` is not behind a door, so no request could load it again."
        raise Failure(
            cause,
            "Add a `door` block and run `llamawright provision`, or run "
            f"`llamawright stop --server {name}`.",
        )
    if lack := needs.why_it_would_not_start(host, incumbent):
        cause = f"`{name}` stays loaded, since it might not load again: {lack}."
        raise Failure(cause, f"Put that right, or run `llamawright stop --server {name} --force`.")
    return True


def unload(host: Host, name: str) -> bool:
    """Free its memory until the next request, once the open ones have ended.

    Return whether it was loaded, or raise why it stays. This needs no job.
    """
    if not would_unload(host, name):
        return False
    # First with no lock and no hold, so that a long answer keeps nobody else waiting.
    port = serving.client_of(host.state.incumbents()[name]).port
    activity.connections_end(host, port, activity.BRIEF)
    with locks.holding(host.layout.admission_lock):
        host.state = load_state(host.layout)
        if not would_unload(host, name):
            return False
        try:
            transitions.unload(host, name, activity.BRIEF)
        except transitions.NeverIdle:
            cause = f"`{name}` stays loaded, since it is still answering a request."
            raise Failure(cause, "Try again when that has ended.") from None
    return True


def _let_them_finish(
    host: Host, leaving: tuple[str, ...], name: str, is_wanted: Callable[[], bool]
) -> None:
    """Have the requests that wait for the servers in the way served together, before the swap."""
    folder = Folder.of(host.layout)

    def is_its_turn() -> bool:
        # One that has gone meanwhile could not be loaded again until this load is over.
        staying = [other for other in leaving if not _is_unloaded(host, other)]
        others_first = any(control.comes_first(folder, other, name) for other in staying)
        return not others_first or not is_wanted()

    wait_until(is_its_turn, host.spec.gate.idle_wait, 0.01)


def _is_unloaded(host: Host, name: str) -> bool:
    return recorded_state(host.layout, host.state, name) is ServerState.UNLOADED


def _wait_for_it(host: Host, name: str, is_wanted: Callable[[], bool]) -> None:
    """A load that nobody waits for goes on, for the caller's next try, unless it is in the way."""
    incumbent = host.state.incumbents()[name]

    def is_still_worth_it() -> bool:
        if is_wanted() or not locks.is_held(host.layout.admission_lock):
            return True
        # ik_llama.cpp takes connections while it loads, so the door may have sent its requests on.
        return activity.has_open_requests(incumbent) or serving.client_of(incumbent).health()

    host.is_wanted = is_still_worth_it
    try:
        transitions.wait_until_ready(host, name)
    except transitions.NotReady as failure:
        transitions.give_up_loading(host, name, failure.cause.rstrip("."))
    except Abandoned:
        transitions.give_up_loading(host, name)
    else:
        time.sleep(SECONDS_TO_GET_IN)
