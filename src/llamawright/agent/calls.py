"""A call from the controller. The agent runs from memory for it, so a look leaves no trace."""

import json
import os
import pwd
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from . import codec
from .errors import BadInput, Failure
from .host import Host
from .jobs import lock
from .jobs.events import Events
from .jobs.job import Job
from .layout import Layout, root_for
from .operations import dispatch
from .operations.operation import Change
from .request import Request, Setup, carried_environment, enter_environment, load_setup


def answer() -> int:
    """Answer one request a line, until the controller hangs up."""
    events = Events(sys.stdout.fileno())
    login = dict(os.environ)
    while line := sys.stdin.buffer.readline():
        events.conclude(partial(_answer, line, login, events))
    return 0


def identity_of(change: Change[Any], setup: Setup) -> str:
    """Return the fingerprint by which a second caller knows that a job is its own."""
    return codec.fingerprint(change.fingerprint(), setup.spec)


def _answer(line: bytes, login: dict[str, str], events: Events) -> Any:
    layout, request = _locate(codec.decode(Request, json.loads(line)), login)
    enter_environment(request.setup)
    with events.relaying_the_log(request.debug):
        host = Host(layout, request.setup, events)
        if request.verb == "ask":
            return dispatch.ask(host, dispatch.query_in(request))
        change = dispatch.change_in(request)
        if request.verb == "look":
            return dispatch.pending(host, change)
        if not change.is_a_job:
            return dispatch.apply(host, change)
        return _run_as_a_job(host, change, request, events)


def _run_as_a_job(host: Host, change: Change[Any], request: Request, events: Events) -> Any:
    layout = host.layout
    holder = lock.holder_of(layout)
    if holder and holder.subject in change.cancels:
        events.note(f"cancelling the {holder.subject} that is running")
        lock.cancel(layout)
    elif holder and holder.job:
        events.note(f"attached to the {holder.subject} job that is already running")
        running = Job(layout, holder.job)
        if holder.request == identity_of(change, request.setup):
            return running.follow(events)
        with suppress(Failure):  # somebody else's job, with its own verdict
            running.follow(events)
    _make_folders(host)
    job = Job.new(layout)
    job.start(request, host.supervisor)
    return job.follow(events)


def _locate(request: Request, login: dict[str, str]) -> tuple[Layout, Request]:
    """Add what only the host knows: the login's home and environment, and so the root folder."""
    os.environ.update(login)
    setup = request.setup
    if setup.scope == "system" and login.get("SUDO_USER"):
        home = pwd.getpwnam(login["SUDO_USER"]).pw_dir
    else:
        home = str(Path.home())
    layout = Layout(root_for(setup.spec, setup.scope, home))
    if layout.setup.exists() and not request.provisioning:
        environment = load_setup(layout).environment
    else:
        environment = carried_environment(login)
    setup = replace(setup, home=home, environment=environment)
    return layout, replace(request, setup=setup)


def _make_folders(host: Host) -> None:
    """Make any folder that is missing and, the first time, claim the root with a state file."""
    layout = host.layout
    if not layout.state.exists():
        _require_empty_folders(layout)
    layout.root.mkdir(parents=True, exist_ok=True)
    for folder, mode in layout.folders().items():
        folder.mkdir(mode, exist_ok=True)
    if not layout.state.exists():
        host.state.name = host.spec.name
        host.state.scope = host.setup.scope
        host.state.supervisor = host.supervisor_name
        host.save()


def _require_empty_folders(layout: Layout) -> None:
    """Refuse folders that hold anybody's own files, since `destroy` and `gc` empty them."""
    for folder in layout.folders():
        if folder != layout.models and any(path != layout.jobs for path in folder.glob("*")):
            raise BadInput(f"{folder} is not empty, and is not ours.", "Choose another `root`.")
