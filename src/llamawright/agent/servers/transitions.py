"""The one module that stops and starts our servers, and that says whether one may be stopped.

A server that a job stops is owed a start. That debt is saved before the stop and cleared only
once the start has been tried, so it outlives a job that is killed.
"""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from ..door import process as door
from ..door import prompts
from ..errors import Failure, Inconclusive
from ..host import Consent, Host
from ..measure.client import Client
from ..services.supervisor import Condition, is_alive
from ..sizing import loading
from ..store.programs import TRIALS, service_of
from ..store.state import Generation, load_state
from ..system import locks
from ..system.clock import wait_until
from ..system.debug_log import log
from . import activity, loaded, needs, ports, serving
from .state import (
    ServerState,
    is_unloaded,
    recorded_state,
    require_started,
    state_of,
)

# For a server that its owner is taking out, or that is known to be bad.
IN_ANY_CASE = Consent(cut_requests=True, no_way_back=True)


class NotReady(Failure):
    """A server was started, and did not come to answer."""


class NoWayBack(Inconclusive):
    """A working server was left running, since it might not have started again."""


class NeverIdle(Inconclusive):
    """A server was left running, since that would have cut a request."""


@contextmanager
def ready_to_stop(
    host: Host, name: str, consent: Consent, patience: float = math.inf, detour: int | None = None
) -> Iterator[None]:
    """Enter the block once the server may be stopped, or raise. Every planned stop begins here.

    Open requests get `patience`, up to `gate.idle_wait`. Behind a door, new ones wait for the whole
    block, or go to the port `detour`.
    """
    state = state_of(host, name)
    if state is ServerState.FAILING and consent.cut_requests:
        patience = 0  # its requests will never end
    with activity.emptied(host, name, patience, detour) as is_empty:
        if not is_empty:
            require_consent_to_cut(host, f"`{name}`", consent)
        if state.is_available and not consent.no_way_back:
            require_a_way_back(f"`{name}`", _why_it_would_not_start(host, name))
        if is_empty and state is ServerState.RUNNING:
            prompts.save_before_a_stop(host, name)
        yield


def has_a_way_back(host: Host, name: str) -> bool:
    return _why_it_would_not_start(host, name) is None


def _why_it_would_not_start(host: Host, name: str) -> str | None:
    return needs.why_it_would_not_start(host, host.state.incumbents()[name])


def require_a_way_back(title: str, lack: str | None) -> None:
    if lack:
        cause = f"{title} was not stopped, since it might not start again: {lack}."
        raise NoWayBack(
            cause,
            "Put that right. To go ahead all the same, add --no-way-back to `provision` or "
            "`rebuild`, or --force to `stop` or `restart`.",
        )


def require_consent_to_cut(host: Host, title: str, consent: Consent) -> None:
    if not consent.cut_requests:
        raise NeverIdle(
            f"{title} was not stopped, since it always had a request open.",
            "To cut its requests after `gate.idle_wait`, add --cut-requests to `provision` or "
            "`rebuild`.",
        )
    host.reporter.warn(f"{title} was never idle, so its open requests are cut.")


def start(host: Host, name: str, generation: Generation) -> int:
    """Start the server unless it runs, and return its pid once `generation` answers."""
    service = service_of(name)
    client = serving.client_of(generation)
    if not generation.settings.behind_door:
        launch(host, service)
        return wait_for_service(host, service, client)
    with locks.opened(host.layout.admission_lock) as admission:
        locks.take(admission)
        plan = loading.Plan() if has_its_room(host, name) else loaded.plan_for(host, generation)
        with admitted(host, name, plan, admission):
            return wait_for_service(host, service, client)


@contextmanager
def admitted(host: Host, name: str, plan: loading.Plan, admission: IO[bytes]) -> Iterator[None]:
    """Make room, start the server, and release the lock. For the block, nothing unloads it."""
    if plan.unload:  # should the others not make way, its next request tries again
        with suppress(OSError):
            _mark_unloaded(host, service_of(name))
    for other in plan.unload:
        unload(host, other)
    with locks.holding(host.layout.loading_lock(service_of(name))):
        launch(host, service_of(name))
        locks.release(admission)
        yield


def unload(host: Host, name: str, patience: float = math.inf) -> None:
    """Stop a server behind the door until the next request. The caller has the admission lock."""
    service = service_of(name)
    host.reporter.progress(f"unloading `{name}`")
    proved = Consent(no_way_back=True)  # the caller has seen to that
    with (
        locks.holding(host.layout.loading_lock(service)),
        ready_to_stop(host, name, proved, patience),
    ):
        log.info("unloading %s", service)
        with locks.holding(host.layout.transition_lock):
            _mark_unloaded(host, service)
            host.supervisor.stop(service)


def give_up_loading(host: Host, name: str, failure: str = "") -> None:
    """Leave the server unloaded, with the reason that its callers and its owner are given."""
    with locks.holding(host.layout.transition_lock):
        if recorded_state(host.layout, load_state(host.layout), name) in (
            None,
            ServerState.UNLOADED,
        ):
            _mark_unloaded(host, service_of(name), failure)
            host.supervisor.stop(service_of(name))


def wake(host: Host, name: str) -> int:
    """Start the incumbent unless it runs, and return its pid. This needs no lock."""
    require_started(host, name)
    incumbent = host.state.incumbents()[name]
    if not host.supervisor.pid(service_of(name)):
        door.follow(host)
    ports.wait_until_bindable(host, incumbent)
    try:
        return start(host, name, incumbent)
    except NotReady as error:
        cause = f"The server `{name}` does not run {incumbent.title}: {error.cause}"
        raise NotReady(cause) from None


def revive(host: Host, name: str) -> int:
    """Wake the incumbent, and clear any start that it was owed."""
    pid = wake(host, name)
    if host.state.servers[name].paused:
        clear_debt(host, name)
        host.save()
    return pid


def repay(host: Host, name: str) -> Failure | None:
    """Leave a paused server as its owner wants it. If it does not start, the watch takes over."""
    server = host.state.servers[name]
    failure = None
    with suppress(OSError):  # on a full disk, the launcher still refuses a stopped server
        host.supervisor.hold(service_of(name), held=server.stopped)
    if server.stopped:
        close(host, name)
    elif server.current:
        try:
            wake(host, name)
        except (NotReady, Inconclusive) as not_ready:
            failure = not_ready
    clear_debt(host, name)
    host.save()
    return failure


def set_stopped(host: Host, name: str, stopped: bool) -> None:
    """Stop the server until its owner starts it, or start it. Recovery finishes either."""
    server = host.state.servers[name]
    server.stopped = stopped
    server.paused = True
    host.save()
    if failure := repay(host, name):
        raise failure


def release(host: Host, name: str) -> None:
    """Forget that its owner stopped a server which the state no longer knows."""
    host.supervisor.hold(service_of(name), held=False)


def pause(host: Host, names: Collection[str]) -> None:
    """Stop the servers, and owe each a start."""
    for name in names:
        host.state.servers[name].paused = True
    host.save()
    for name in names:
        stop(host, name)


def clear_debt(host: Host, name: str) -> None:
    """Owe the server no start. The caller saves the state."""
    host.state.servers[name].paused = False


@contextmanager
def paused(host: Host, name: str) -> Iterator[None]:
    """Stop the server for the block. If it does not come back, raise `NotReady` and stay owing."""
    try:
        pause(host, [name])
        yield
    finally:
        host.reporter.progress("bringing the old version back")
        revive(host, name)


def restart(host: Host, name: str) -> None:
    pause(host, [name])
    revive(host, name)


def condition(host: Host, name: str) -> Condition:
    """Ask the supervisor between transitions, since half of a restart looks like a crash."""
    with locks.holding(host.layout.transition_lock):
        found = host.supervisor.condition(service_of(name))
        if found.pid is None and is_unloaded(host, name):
            return Condition(None, 0, is_at_rest=True)
        return found


def start_unless_held(host: Host, name: str) -> bool:
    """Start the server, and do not wait for it. This needs no job, and writes no state."""
    with _unless_held(host, name) as is_free:
        if is_free:
            log.info("starting %s", service_of(name))
            host.supervisor.start(service_of(name))
    return is_free


def replace_unless_held(host: Host, name: str, pid: int | None) -> bool:
    """Do likewise in place of that process, or of none, unless somebody has got there first."""
    service = service_of(name)
    with _unless_held(host, name) as is_free:
        if not is_free or host.supervisor.pid(service) not in (pid, None):
            return False
        log.info("restarting %s", service)
        host.supervisor.restart(service)
    return True


@contextmanager
def _unless_held(host: Host, name: str) -> Iterator[bool]:
    """Yield whether no job, door or owner has the server. No stop can come in the block."""
    with locks.holding(host.layout.transition_lock):
        yield recorded_state(host.layout, load_state(host.layout), name) is None


def wait_until_ready(host: Host, name: str) -> None:
    wait_for_service(host, service_of(name), serving.client_of(host.state.incumbents()[name]))


def end_hung_switch(host: Host, name: str, pid: int) -> None:
    """Stop a new generation that hangs in its first requests, so that its job puts it back."""
    with locks.holding(host.layout.transition_lock):
        state = recorded_state(host.layout, load_state(host.layout), name)
        if state is ServerState.SWITCHING and host.supervisor.pid(service_of(name)) == pid:
            log.info("stopping %s, which hangs in its switch", service_of(name))
            host.supervisor.stop(service_of(name))


def stop(host: Host, name: str) -> None:
    """Stop the process, owing nothing."""
    stop_service(host, service_of(name))


def close(host: Host, name: str) -> None:
    """Stop the server so that no client wakes it, and free its port unless a door keeps it."""
    _forget_unloading(host, service_of(name))
    stop(host, name)
    door.follow(host)


def remove(host: Host, name: str) -> None:
    """Stop the server, and remove what was installed for it."""
    log.info("removing %s", service_of(name))
    close(host, name)
    host.supervisor.forget(service_of(name))


def remove_all(host: Host) -> None:
    door.close(host)
    for service in TRIALS:
        stop_service(host, service)
    for name in {*host.state.servers, *host.spec.servers}:
        close(host, name)
    host.supervisor.uninstall()


def has_its_room(host: Host, name: str) -> bool:
    return bool(host.supervisor.pid(service_of(name))) and not is_unloaded(host, name)


def launch(host: Host, service: str) -> None:
    log.info("starting %s, unless it runs", service)
    with locks.holding(host.layout.transition_lock):
        _forget_unloading(host, service)
        host.supervisor.start(service)


def _mark_unloaded(host: Host, service: str, failure: str = "") -> None:
    with suppress(OSError):
        host.supervisor.mind_unloading(service)
    mark = host.layout.unloaded(service)
    mark.touch()
    with suppress(OSError):  # a full disk takes only an empty file
        mark.write_text(failure)


def _forget_unloading(host: Host, service: str) -> None:
    mark = host.layout.unloaded(service)
    if mark.exists():  # on a read-only disk, even removing nothing fails
        mark.unlink()


def wait_for_service(host: Host, service: str, client: Client) -> int:
    timeout = host.spec.gate.load_timeout
    pid = host.supervisor.pid(service)

    def has_ended() -> bool:
        host.require_wanted()
        return pid is None or not is_alive(pid)

    in_time = wait_until(lambda: has_ended() or client.health(), timeout, 0.02)
    if pid is None or has_ended():
        fate = serving.fate(host, service)
        raise NotReady(f"it {fate} while loading.", log=serving.log_tail(host, service))
    if not in_time:
        raise NotReady(f"it was not ready after {timeout} s.", log=serving.log_tail(host, service))
    log.info("%s answers, as pid %d", service, pid)
    return pid


def stop_service(host: Host, service: str) -> None:
    log.info("stopping %s", service)
    with locks.holding(host.layout.transition_lock):
        host.supervisor.stop(service)
