"""What the agent does with no controller: jobs, the timer's check, recovery and probation."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from . import debug_log
from .calls import identity_of
from .generations.runs import record_comeback, record_failed_starts
from .host import Host
from .jobs import lock
from .jobs.events import Events
from .jobs.job import Job
from .launcher import slot_of
from .layout import Layout
from .locking import locked_host
from .operations import dispatch, rollback
from .operations.changes import Rebuild
from .operations.operation import Change
from .request import Setup, enter_environment, load_setup
from .servers import idle, serving, transitions
from .servers.probation import crash_loops, start_probation
from .servers.recovery import needs_recovery


def run_job(layout: Layout, job_id: str) -> int:
    job = Job(layout, job_id)
    with job.speaking() as events:
        request = job.take_request()
        change = dispatch.change_in(request)
        with events.relaying_the_log(request.debug):
            return events.conclude(lambda: _apply(job, change, request.setup, events))


def after_job(layout: Layout, job_id: str) -> int:
    try:
        return recover_host(layout)
    finally:
        Job(layout, job_id).tidy()


def recover_host(layout: Layout) -> int:
    """Put right what a job left half done. This runs after every job, however it ended."""
    events = _to_the_journal()
    return events.conclude(lambda: _recover_if_needed(layout, events))


def rebuild_host(layout: Layout, if_due: bool) -> int:
    """Make the check that the timer, a package upgrade or cron asks for."""
    journal = _to_the_journal()
    rebuild = Rebuild(if_due=if_due)
    try:
        is_due = _check(layout, rebuild, journal)
    except Exception as error:
        return journal.fail(error)
    if not is_due:
        return 0
    job = Job.new(layout)
    with job.speaking(echo=True) as events:
        return events.conclude(lambda: _apply(job, rebuild, load_setup(layout), events))


def watch_probation(layout: Layout, name: str) -> int:
    events = _to_the_journal()

    def watch() -> None:
        unlocked = _stored_host(layout, events)
        watched = unlocked.state.servers[name].current
        if not crash_loops(unlocked, name):
            return
        with locked_host(layout, "rollback", events) as host:
            if host.state.servers[name].current == watched:
                rollback.go_back(host, name, f"`{name}` kept crashing soon after its promotion")

    return events.conclude(watch)


def before_start(layout: Layout, name: str) -> int:
    return _tend(layout, idle.before_start, name)


def wake(layout: Layout, name: str) -> int:
    return _tend(layout, idle.wake, name)


def rest(layout: Layout, name: str) -> int:
    """Unload the server if its proxy has ended for being idle, and was not stopped."""
    ending = (os.environ.get("EXIT_CODE"), os.environ.get("EXIT_STATUS"))  # set by systemd
    if ending != ("exited", "0"):
        return 0
    return _tend(layout, idle.rest, name)


def _tend(layout: Layout, act: Callable[[Host, str], None], name: str) -> int:
    """Act for a server that unloads when idle. This takes no lock, since a job may be waiting."""
    events = _to_the_journal()

    def work() -> None:
        with debug_log.written_to(layout.debug_log):
            act(_stored_host(layout, events), name)

    return events.conclude(work)


def _apply(job: Job, change: Change[Any], setup: Setup, events: Events) -> Any:
    identity = identity_of(change, setup)
    with locked_host(job.layout, change.subject, events, setup, job.id, identity) as host:
        return dispatch.apply(host, change)


def _check(layout: Layout, rebuild: Rebuild, events: Events) -> bool:
    """See that the servers run, and return whether a rebuild is due."""
    with suppress(OSError):
        layout.checked.touch()
    with debug_log.written_to(layout.debug_log):
        recover_host(layout)
        _keep_running(layout, events)
        planned = dispatch.pending(_stored_host(layout, events), rebuild)
    return bool(planned)


def _recover_if_needed(layout: Layout, events: Events) -> None:
    lock.end_leftovers(layout)
    if not layout.setup.exists() or not needs_recovery(_stored_host(layout, events)):
        return
    if lock.holder_of(layout):
        return  # whoever has the lock by now has recovered
    with locked_host(layout, "recover", events):
        pass  # taking it is what recovers


def _keep_running(layout: Layout, events: Events) -> None:
    """Start what nothing else would, and let a probation go on after a reboot."""
    unlocked = _stored_host(layout, events)
    if lock.holder_of(layout):
        return
    for name in unlocked.state.incumbents():
        if _is_ours_to_start(unlocked, name):
            with locked_host(layout, "start", events) as host:
                _start(host, name)
        start_probation(unlocked, name)


def _is_ours_to_start(host: Host, name: str) -> bool:
    if host.state.servers[name].start_failed:
        return not host.supervisor.stopped_by_owner(slot_of(name))
    return not host.supervisor.restarts_what_crashes and not serving.is_running(host, name)


def _start(host: Host, name: str) -> None:
    """Start a server. The owner hears once if it stays down, and once when that is over."""
    server = host.state.servers[name]
    was_reported_down = server.start_failed
    if failure := transitions.repay(host, name):
        host.reporter.warn(failure.cause)
        record_failed_starts(host, {name: failure})
    elif was_reported_down and not server.start_failed:
        record_comeback(host, name)


def _stored_host(layout: Layout, events: Events) -> Host:
    setup = load_setup(layout)
    enter_environment(setup)
    return Host(layout, setup, events)


def _to_the_journal() -> Events:
    return Events(os.open(os.devnull, os.O_WRONLY), echo=True)
