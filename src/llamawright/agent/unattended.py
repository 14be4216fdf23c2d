"""What the agent does with no controller attached: jobs, the timer's check, recovery and probation."""

import os
from contextlib import suppress
from typing import Any

from .calls import identity_of
from .generations.runs import record_failed_starts, record_interruption
from .host import Host
from .jobs import lock
from .jobs.events import Events
from .jobs.job import Job
from .launcher import slot_of
from .layout import Layout
from .operations import change, rebuild, rollback
from .request import Arguments, Request, enter_environment, load_setup
from .servers import idle, serving, transitions
from .servers.probation import crash_loops, start_probation
from .servers.recovery import needs_recovery, recover


def run_job(layout: Layout, job_id: str) -> int:
    job = Job(layout, job_id)
    with job.speaking() as events:
        request = job.take_request()
        enter_environment(request.setup)
        return events.conclude(lambda: _apply(job, request, events))


def after_job(layout: Layout, job_id: str) -> int:
    try:
        return recover_host(layout)
    finally:
        Job(layout, job_id).tidy()


def recover_host(layout: Layout) -> int:
    """Runs after every job, however it ended. If another has the lock by now, that one has recovered."""
    lock.end_leftovers(layout)
    events = _to_the_journal()
    if (
        not layout.setup.exists()
        or not needs_recovery(_stored_host(layout, events))
        or lock.holder_of(layout)
    ):
        return 0
    with lock.locked(layout, "", "recover"):
        return events.conclude(lambda: _recover(_stored_host(layout, events)))


def rebuild_host(layout: Layout, if_due: bool) -> int:
    events, arguments = _to_the_journal(), Arguments(if_due=if_due)
    due: list[str] = []

    def look() -> None:
        with suppress(OSError):
            layout.checked.touch()
        recover_host(layout)
        _keep_running(layout, events)
        due.extend(rebuild.pending(_stored_host(layout, events, arguments)))

    if (status := events.conclude(look)) or not due:
        return status
    job, request = Job.new(layout), Request("apply", "rebuild", load_setup(layout), arguments)
    with job.speaking(echo=True) as events:
        return events.conclude(lambda: _apply(job, request, events))


def watch_probation(layout: Layout, name: str) -> int:
    events = _to_the_journal()

    def watch() -> None:
        host = _stored_host(layout, events)
        if not crash_loops(host, name):
            return
        with lock.locked(layout, "", "rollback"):
            watched, host = host.state.servers[name].current, _stored_host(layout, events)
            _recover(host)
            if host.state.servers[name].current == watched:
                rollback.go_back(host, name, f"`{name}` kept crashing soon after its promotion")

    return events.conclude(watch)


def tend_idle_server(layout: Layout, verb: str, name: str) -> int:
    if verb == "rest" and (os.environ.get("EXIT_CODE"), os.environ.get("EXIT_STATUS")) != (
        "exited",
        "0",
    ):
        return 0  # the proxy was stopped, and did not end for being idle
    events, act = (
        _to_the_journal(),
        {"before-start": idle.before_start, "wake": idle.wake, "rest": idle.rest}[verb],
    )
    host = _stored_host(layout, events)
    return events.conclude(lambda: act(host, name))


def _apply(job: Job, request: Request, events: Events) -> Any:
    with lock.locked(job.layout, job.id, request.subject, identity_of(request)):
        host = Host(job.layout, request.setup, request.arguments, events)
        _recover(host)
        return change(request.subject).apply(host)


def _recover(host: Host) -> None:
    failures = recover(host)
    record_interruption(host)
    record_failed_starts(host, failures)


def _keep_running(layout: Layout, events: Events) -> None:
    """After a reboot: probation goes on, and with no systemd nothing else would start the servers."""
    host = _stored_host(layout, events)
    if lock.holder_of(layout):
        return
    for name in host.state.incumbents():
        if host.state.servers[name].start_failed and not host.supervisor.stopped_by_owner(
            slot_of(name)
        ):
            with lock.locked(layout, "", "start"), suppress(transitions.NotReady):
                transitions.revive(_stored_host(layout, events), name)
        elif host.supervisor_name == "background" and not serving.is_running(host, name):
            with lock.locked(layout, "", "start"):
                transitions.start_without_waiting(host, name)
        start_probation(host, name)


def _stored_host(layout: Layout, events: Events, arguments: Arguments | None = None) -> Host:
    setup = load_setup(layout)
    enter_environment(setup)
    return Host(layout, setup, arguments or Arguments(), events)


def _to_the_journal() -> Events:
    return Events(os.open(os.devnull, os.O_WRONLY), echo=True)
