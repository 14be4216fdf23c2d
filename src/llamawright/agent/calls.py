"""A call from the controller. The agent runs from memory for it, so a look leaves nothing on the host."""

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
from .operations import change, query
from .request import Request, carried_environment, enter_environment, load_setup


def answer() -> int:
    """One request a line, until the controller hangs up."""
    events, login = Events(sys.stdout.fileno()), dict(os.environ)
    while line := sys.stdin.buffer.readline():
        events.conclude(partial(_answer, line, login, events))
    return 0


def identity_of(request: Request) -> str:
    return codec.fingerprint(request.subject, request.setup.spec, replace(request.arguments, hf_token=None))


def _answer(line: bytes, login: dict[str, str], events: Events) -> Any:
    layout, request = _locate(codec.decode(Request, json.loads(line)), login)
    enter_environment(request.setup)
    host = Host(layout, request.setup, request.arguments, events)
    if request.verb == "ask":
        return query(request.subject)(host)
    if request.verb == "look":
        return change(request.subject).pending(host)
    if request.subject == "destroy":
        return change(request.subject).apply(host)
    holder = lock.holder_of(layout)
    if holder and request.subject == "rollback" and holder.subject in ("rebuild", "tune", "bisect"):
        events.note(f"cancelling the {holder.subject} that is running")  # its promotion would change what "back" means
        lock.cancel(layout)
    elif holder and holder.job:
        events.note(f"attached to the {holder.subject} job that is already running")
        if holder.request == identity_of(request):
            return Job(layout, holder.job).follow(events)
        with suppress(Failure):  # somebody else's job, with its own verdict
            Job(layout, holder.job).follow(events)
    _move_in(host)
    job = Job.new(layout)
    job.start(request, host.supervisor)
    return job.follow(events)


def _locate(request: Request, login: dict[str, str]) -> tuple[Layout, Request]:
    """Add what only the host knows: the login's home and environment, and so the root folder."""
    os.environ.update(login)
    setup, user = request.setup, login.get("SUDO_USER")
    home = pwd.getpwnam(user).pw_dir if user and setup.scope == "system" else str(Path.home())
    layout = Layout(root_for(setup.spec, setup.scope, home))
    stored = layout.setup.exists() and not request.provisioning
    environment = load_setup(layout).environment if stored else carried_environment(login)
    return layout, replace(request, setup=replace(setup, home=home, environment=environment))


def _move_in(host: Host) -> None:
    layout = host.layout
    if not layout.state.exists():
        # `destroy` and `gc` empty these, so they must not hold anybody's own files.
        for folder in layout.folders():
            if folder != layout.models and any(path != layout.jobs for path in folder.glob("*")):
                raise BadInput(f"{folder} is not empty, and is not ours.", "Choose another `root`.")
    layout.root.mkdir(parents=True, exist_ok=True)
    for folder, mode in layout.folders().items():
        folder.mkdir(mode, exist_ok=True)
    if not layout.state.exists():
        host.state.name, host.state.scope = host.spec.name, host.setup.scope
        host.state.supervisor = host.supervisor_name
        host.save()
