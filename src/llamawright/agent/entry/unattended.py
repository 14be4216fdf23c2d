"""What the agent does with no controller: jobs, the timer's check, recovery and undoing."""

import os
import select
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ..door import process as door
from ..errors import Failure, as_failure
from ..generations.runs import record_check
from ..host import Host
from ..jobs import lock
from ..jobs.events import Events, to_the_journal
from ..jobs.job import Job
from ..operations import control, provision
from ..operations.changes import CompileOwnBuild, Rebuild, Restart, Rollback, SelfTune
from ..operations.operation import Change
from ..schedule.triggers import due_rebuilds
from ..servers import loaded, loader, transitions, warming
from ..servers.activity import machine_is_in_use
from ..servers.state import ServerState, state_of
from ..spec.request import Request, enter_environment
from ..store import codec, stored
from ..store.applied import load_setup
from ..store.layout import Layout
from ..store.state import State, load_state
from ..system import debug_log
from ..system.files import is_nearly_full
from ..tuning import schedule
from ..watch import renewal
from ..watch.process import ensure_watch
from . import calls
from .calls import apply_under_the_lock, run_as_a_job
from .locking import locked_host, recover_if_needed

NOT_NOW = 75


def run_job(layout: Layout, job_id: str) -> int:
    job = Job(layout, job_id)
    with job.speaking() as events:
        request = job.take_request()
        change = calls.change_in(request)
        with events.relaying_the_log(request.debug):
            return events.conclude(
                lambda: apply_under_the_lock(layout, change, request.setup, events, job.id)
            )


def after_job(layout: Layout, job_id: str) -> int:
    try:
        return recover_host(layout)
    finally:
        Job(layout, job_id).tidy()


def recover_host(layout: Layout) -> int:
    """Put right what a job left half done. This runs after every job, however it ended."""
    events = to_the_journal()

    def recover() -> None:
        lock.end_leftovers(layout)
        if stored.exists(layout.setup):
            host = _stored_host(layout, events, needs_state=False)
            recover_if_needed(host)
            ensure_watch(host)

    return events.conclude(recover)


def rebuild_host(layout: Layout, if_due: bool) -> int:
    """Make the check that the timer, a package upgrade, cron or the watch asks for."""
    has_a_unit = "INVOCATION_ID" in os.environ  # which recovers after it, however it ends
    journal = to_the_journal()
    rebuild = Rebuild(if_due=if_due)
    try:
        host = _check(layout, rebuild, journal)
    except Exception as error:
        with suppress(Failure, OSError), locked_host(layout, "check", journal) as failing:
            record_check(failing, "the check for a rebuild failed", as_failure(error))
        return journal.fail(error)
    if host is None:
        return 0
    if if_due and not _compile_ahead(host, journal):
        return 0
    if has_a_unit and host.supervisor_name == "systemd" and not is_nearly_full(layout.root):
        return _rebuild_here(host, rebuild, journal)
    return journal.conclude(lambda: _as_a_job(host, rebuild, journal))


def undo(layout: Layout, name: str, generation: str) -> int:
    """Roll back a generation that has failed its probation, if it is still the one in service."""
    events = to_the_journal()

    def serves(state: State) -> bool:
        return name in state.servers and state.servers[name].current == generation

    def go_back() -> None:
        holder = lock.holder_of(layout)
        if holder and holder.subject in Rollback.cancels and serves(load_state(layout)):
            lock.cancel(layout)
        with locked_host(layout, "rollback", events) as host:
            if serves(host.state):
                control.go_back(host, name, f"`{name}` kept failing soon after it was changed")

    return events.conclude(go_back)


def tune_host(layout: Layout) -> int:
    """Go on with each search that is due, unless a job or another program is at work."""
    events = to_the_journal()

    def tune() -> None:
        host = _stored_host(layout, events)
        ready = schedule.ready_searches(host)
        idle_for = max((due.workload.idle_for for due in ready), default=0)
        if not ready or machine_is_in_use(host, idle_for, clients_count=False):
            return
        if not lock.holder_of(layout):
            with locked_host(layout, lock.GIVES_WAY, events) as locked:
                calls.apply_change(locked, SelfTune())

    return events.conclude(tune)


def warm(layout: Layout, name: str) -> int:
    return _tend(layout, warming.warm, name)


def renew(layout: Layout, name: str) -> int:
    return _tend(layout, lambda host, server: calls.apply_change(host, Restart(server)), name)


def renew_the_outdated(layout: Layout) -> int:
    events = to_the_journal()

    def work() -> None:
        names = renewal.servers_that_may_restart(_stored_host(layout, events))
        if not lock.holder_of(layout):  # by that job's end, it may be a bad moment
            with locked_host(layout, "restart", events) as host:
                renewal.renew(host, names)

    return events.conclude(work)


def load(layout: Layout) -> int:
    """Load the server that the loader names. It starts this ahead, so no client waits for that."""
    with suppress(Failure, OSError):  # the load itself tells of that
        loaded.read_ahead(Host(layout, load_setup(layout), Events(descriptor=-1)))
    name = sys.stdin.readline().strip()
    if not name:
        return NOT_NOW

    def is_wanted() -> bool:
        has_ended, _, _ = select.select([sys.stdin], [], [], 0)  # the loader writes no more
        return not has_ended

    return _try_for_the_loader(layout, partial(loader.load, is_wanted=is_wanted), name)


def unload(layout: Layout, name: str) -> int:
    return _try_for_the_loader(layout, loader.unload_if_idle, name)


def unload_now(layout: Layout, name: str) -> int:
    """Print nothing but why the server stays, if it does. The loader passes that on."""
    try:
        with debug_log.written_to(layout.debug_log):
            loader.unload(_stored_host(layout, Events(descriptor=-1)), name)
    except Exception as error:
        failure = as_failure(error)
        print(failure.cause, failure.fix)
        return failure.exit_status
    return 0


def _try_for_the_loader(layout: Layout, act: Callable[[Host, str], bool], name: str) -> int:
    """End with 0 only if it was done. The door otherwise pauses before it asks again."""
    results = []
    _tend(layout, lambda host, server: results.append(act(host, server)), name)
    return 0 if any(results) else NOT_NOW


def _tend(layout: Layout, act: Callable[[Host, str], None], name: str) -> int:
    """Act for one server. This takes no lock, since a job may be waiting for the result."""
    events = to_the_journal()

    def work() -> None:
        with debug_log.written_to(layout.debug_log):
            act(_stored_host(layout, events), name)

    return events.conclude(work)


def _as_a_job(host: Host, change: Change[Any], journal: Events) -> Any:
    request = Request("apply", type(change).__name__, codec.plain(change), host.setup)
    return run_as_a_job(host, change, request, journal)


def _compile_ahead(host: Host, journal: Events) -> bool:
    """Do the compile that provision has left, if any. False if that gave way, or was killed."""
    try:
        if calls.pending_of(host, CompileOwnBuild()):
            _as_a_job(host, CompileOwnBuild(), journal)
    except (Failure, OSError) as error:
        journal.note(f"The compile goes on later. {as_failure(error).cause}")
        return False
    return True


def _rebuild_here(host: Host, rebuild: Rebuild, journal: Events) -> int:
    try:
        job = Job.new(host.layout)
        with job.speaking(echo=True) as events:
            return events.conclude(
                lambda: apply_under_the_lock(host.layout, rebuild, host.setup, events, job.id)
            )
    except OSError as error:
        return journal.fail(error)


def _check(layout: Layout, rebuild: Rebuild, events: Events) -> Host | None:
    """See that the servers run and are watched. Returns the host if a rebuild is due."""
    with suppress(OSError):
        layout.checked.touch()
    with debug_log.written_to(layout.debug_log):
        with suppress(Failure):  # the watch tells of what follows
            ensure_watch(_stored_host(layout, events, needs_state=False))
        host = _stored_host(layout, events)
        host.supervisor.fend_off_restarts()
        recover_if_needed(host)
        _start_the_dead(host)
        if calls.pending_of(host, rebuild):
            return host
        if not lock.holder_of(layout):
            _catch_up(host, events)
    return None


def _start_the_dead(host: Host) -> None:
    """Return once the servers answer, as a cron line at boot should. The watch tells of failure."""
    with suppress(Failure, OSError):
        door.repair(host)
    for name in host.state.incumbents():
        if state_of(host, name) is not ServerState.DOWN:
            continue
        with suppress(Failure, OSError):
            if transitions.start_unless_held(host, name):
                transitions.wait_until_ready(host, name)


def _catch_up(unlocked: Host, events: Events) -> None:
    """With nothing to rebuild, close what earlier runs left open."""
    is_over = unlocked.state.stalled and not due_rebuilds(unlocked)
    if not is_over and not provision.can_measure_again(unlocked):
        return
    with locked_host(unlocked.layout, "check", events) as host:
        if is_over and host.state.stalled:
            record_check(host, "the rebuild that kept failing is no longer due")
        provision.measure_again(host)


def _stored_host(layout: Layout, events: Events, needs_state: bool = True) -> Host:
    setup = load_setup(layout)
    enter_environment(setup)
    return Host(layout, setup, events, needs_state)
