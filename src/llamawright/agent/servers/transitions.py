"""The one module that stops and starts servers: ours, the one on trial, and the user's own.

A server that a job stops is owed a start. That debt is saved before the stop and cleared only
once the start has been tried, so it outlives a job that is killed.
"""

import os
import signal
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from ..door import holds
from ..door import process as door
from ..errors import Failure, Inconclusive
from ..host import Host
from ..measure.client import Client
from ..services.supervisor import Condition, is_alive
from ..sizing import loading
from ..store import codec
from ..store.programs import TRIAL, TrialOrder, service_of
from ..store.state import Generation, Server, boot_id, load_state, mounts_of
from ..system import archive, locks
from ..system.clock import wait_until
from ..system.debug_log import log
from ..system.files import replace_private_file
from ..system.ports import why_unavailable
from . import activity, loaded, ports, predecessors, serving, state
from .needs import why_it_would_not_start

# Each signal for the user's own server, and the seconds to wait after it.
STOP_SIGNALS = ((signal.SIGTERM, 2), (signal.SIGTERM, 10), (signal.SIGKILL, 60))
FORCE = "To go ahead with no way back, run provision or rebuild with --force."


class NotReady(Failure):
    """A server was started, and did not come to answer."""


def start(host: Host, name: str, generation: Generation) -> int:
    """Start the server unless it runs, and return its pid once `generation` answers."""
    service = service_of(name)
    client = serving.client_of(generation)
    if not generation.settings.behind_door:
        _launch(host, service)
        return _wait_for_service(host, service, client)
    with locks.opened(host.layout.admission_lock) as admission:
        locks.take(admission)
        plan = loading.Plan() if _has_its_room(host, name) else loaded.plan_for(host, generation)
        with admitted(host, name, plan, admission):
            return _wait_for_service(host, service, client)


@contextmanager
def admitted(host: Host, name: str, plan: loading.Plan, admission: IO[bytes]) -> Iterator[None]:
    """Make room, start the server, and release the lock. For the block, nothing unloads it."""
    if plan.unload:  # should the others not make way, its next request tries again
        with suppress(OSError):
            _mark_unloaded(host, service_of(name))
    for other in plan.unload:
        unload(host, other)
    with locks.holding(host.layout.loading_lock(service_of(name))):
        _launch(host, service_of(name))
        locks.release(admission)
        yield


def unload(host: Host, name: str) -> None:
    """Stop a server behind the door until the next request. The caller has the admission lock."""
    service = service_of(name)
    host.reporter.progress(f"unloading `{name}`")
    with locks.holding(host.layout.loading_lock(service)), activity.emptied(host, name) as is_empty:
        if not is_empty:
            raise Inconclusive(f"`{name}` is in the way, and has a request that does not end.")
        log.info("unloading %s", service)
        with locks.holding(host.layout.transition_lock):
            _mark_unloaded(host, service)
            host.supervisor.stop(service)


def wake(host: Host, name: str) -> int:
    """Start the incumbent unless it runs, and return its pid. This needs no lock."""
    state.require_started(host, name)
    incumbent = host.state.incumbents()[name]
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
        host.reporter.progress("bringing the incumbent back")
        revive(host, name)


def restart(host: Host, name: str) -> None:
    pause(host, [name])
    revive(host, name)


def condition(host: Host, name: str) -> Condition:
    """Ask the supervisor between transitions, since half of a restart looks like a crash."""
    with locks.holding(host.layout.transition_lock):
        found = host.supervisor.condition(service_of(name))
        if found.pid is None and state.is_unloaded(host, name):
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
        server = load_state(host.layout).servers.get(name, Server())
        is_held = server.paused or server.switch or server.stopped
        yield bool(server.current) and not is_held and not state.is_unloaded(host, name)


def wait_until_ready(host: Host, name: str) -> None:
    _wait_for_service(host, service_of(name), serving.client_of(host.state.incumbents()[name]))


def end_hung_switch(host: Host, name: str, pid: int) -> None:
    """Stop a new generation that hangs in its first requests, so that its job puts it back."""
    with locks.holding(host.layout.transition_lock):
        server = load_state(host.layout).servers.get(name)
        if server and server.switch and host.supervisor.pid(service_of(name)) == pid:
            log.info("stopping %s, which hangs in its switch", service_of(name))
            host.supervisor.stop(service_of(name))


def stop(host: Host, name: str) -> None:
    """Stop the process, owing nothing. Where a proxy holds the port, a client still wakes it."""
    _stop_service(host, service_of(name))


def close(host: Host, name: str) -> None:
    """Stop the server so that no client wakes it, and free its port unless a door keeps it."""
    host.supervisor.remove_proxy(service_of(name))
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
    _stop_service(host, TRIAL)
    for name in {*host.state.servers, *host.spec.servers}:
        close(host, name)
    host.supervisor.uninstall()


def start_trial(host: Host, generation: Generation, client: Client) -> int:
    """Start the generation on the client's private port, and return its pid once it answers."""
    # Otherwise one that never starts would be blamed for the last one's words.
    host.layout.log(TRIAL).unlink(missing_ok=True)
    order = TrialOrder(generation, client.port)
    with locks.holding(host.layout.admission_lock):
        if not _has_a_rival(host, generation):  # beside one, the caller has seen to the room
            for other in loaded.plan_for(host, generation).unload:
                unload(host, other)
        replace_private_file(host.layout.trial, codec.dumps(order), host.server_group)
    host.supervisor.mount(TRIAL, mounts_of(generation))
    _launch(host, TRIAL)
    return _wait_for_service(host, TRIAL, client)


def stop_trial(host: Host) -> None:
    for port in holds.end_detours(host.layout):  # it was serving in a switch
        activity.connections_end(host, port, activity.BRIEF)
    _stop_service(host, TRIAL)
    host.layout.trial.unlink(missing_ok=True)


def stop_predecessor(host: Host, name: str) -> None:
    """Stop the user's own server. Its unit stays enabled, so a power cut now brings it back."""
    theirs = predecessors.remembered(host.layout)[name]
    if theirs.stopped:
        return
    wait_until(lambda: not theirs.client.activity().busy, host.spec.gate.idle_wait)
    predecessors.store(host, name, codec.changed(theirs, stopped=True))
    log.info("stopping the predecessor of %s", name)
    if theirs.unit:
        theirs.unit.systemctl("stop").check(f"Cannot stop {theirs.unit.name}")
    pid = theirs.process.pid
    for stop_signal, seconds in STOP_SIGNALS:
        if is_alive(pid):
            os.kill(pid, stop_signal)
            wait_until(lambda: not is_alive(pid), seconds)


def bring_back_predecessor(host: Host, name: str) -> Failure | None:
    """Start the user's own server again. If it does not answer, warn of that and return it."""
    theirs = predecessors.remembered(host.layout)[name]
    title = theirs.unit.name if theirs.unit else "your own server"
    host.reporter.progress(f"bringing back {title}")
    ports.wait_out_lingering(host, theirs.address, theirs.binds_with)
    log.info("starting the predecessor of %s", name)
    if theirs.unit and theirs.enabled:
        theirs.unit.systemctl("enable", "--now")
    elif theirs.unit:
        theirs.unit.systemctl("start")
    elif why_unavailable(*theirs.address) is None:
        # By way of the agent, so that no key in its arguments or environment reaches a journal.
        agent = archive.own_file_for_others()  # destroy has removed the installed one
        command = archive.command(agent, "predecessor", str(host.layout.root), name)
        host.supervisor.detach(f"predecessor-{time.time_ns()}", command, yielding=False)
    predecessors.wait_while_it_loads(theirs, host.spec.gate.load_timeout)
    predecessors.store(host, name, codec.changed(theirs, stopped=False, boot=boot_id()))
    if theirs.client.health():
        host.reporter.note(f"{title} is serving again")
        return None
    failure = Failure(f"{title} did not come back. {host.layout.predecessors} holds its command.")
    host.reporter.warn(failure.cause)
    return failure


def _has_its_room(host: Host, name: str) -> bool:
    return bool(host.supervisor.pid(service_of(name))) and not state.is_unloaded(host, name)


def _has_a_rival(host: Host, generation: Generation) -> bool:
    return any(
        incumbent.settings.port == generation.settings.port and _has_its_room(host, name)
        for name, incumbent in host.state.incumbents().items()
    )


def _launch(host: Host, service: str) -> None:
    log.info("starting %s, unless it runs", service)
    with locks.holding(host.layout.transition_lock):
        _forget_unloading(host, service)
        host.supervisor.start(service)


def _mark_unloaded(host: Host, service: str) -> None:
    with suppress(OSError):
        host.supervisor.mind_unloading(service)
    host.layout.unloaded(service).touch()


def _forget_unloading(host: Host, service: str) -> None:
    mark = host.layout.unloaded(service)
    if mark.exists():  # on a read-only disk, even removing nothing fails
        mark.unlink()


def _wait_for_service(host: Host, service: str, client: Client) -> int:
    timeout = host.spec.gate.load_timeout
    pid = host.supervisor.pid(service)

    def has_ended() -> bool:
        return pid is None or not is_alive(pid)

    in_time = wait_until(lambda: has_ended() or client.health(), timeout, 0.02)
    if pid is None or has_ended():
        fate = serving.fate(host, service)
        raise NotReady(f"it {fate} while loading.\n{serving.log_tail(host, service)}")
    if not in_time:
        raise NotReady(f"it was not ready after {timeout} s.\n{serving.log_tail(host, service)}")
    log.info("%s answers, as pid %d", service, pid)
    return pid


def _stop_service(host: Host, service: str) -> None:
    log.info("stopping %s", service)
    with locks.holding(host.layout.transition_lock):
        host.supervisor.stop(service)


class NoWayBack(Inconclusive):
    """A working server was left running, since it might not have started again."""


def require_a_way_back(host: Host, name: str, fix: str = FORCE) -> None:
    """Refuse to let a server be stopped unless all that it needs to come back is there."""
    if lack := why_it_would_not_start(host, host.state.incumbents()[name]):
        raise NoWayBack(f"`{name}` was not stopped, since it might not start again: {lack}.", fix)
