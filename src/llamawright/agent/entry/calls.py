"""A call from the controller. The agent runs from memory for it, so a look leaves no trace."""

import json
import os
import pwd
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from .. import VERSION
from ..errors import BadInput, Failure
from ..host import Host
from ..jobs import lock
from ..jobs.events import Events
from ..jobs.job import Job
from ..notify.hints import remember_program
from ..operations import changes, queries
from ..operations.operation import Change, Planned, Query, Result
from ..servers.migration import remove_idle_proxies
from ..spec.request import Request, Setup, carried_environment, enter_environment
from ..store import codec, stored
from ..store.applied import load_setup
from ..store.layout import Layout, root_for
from ..store.state import is_set_up
from ..system.files import is_nearly_full
from ..watch.process import ensure_watch
from .locking import locked_host, recover_if_needed


def query_in(request: Request) -> Query[Any]:
    return cast(Query[Any], codec.decode(getattr(queries, request.operation), request.arguments))


def change_in(request: Request) -> Change[Any]:
    return cast(Change[Any], codec.decode(getattr(changes, request.operation), request.arguments))


def ask(host: Host, query: Query[Result]) -> Result:
    return cast(Result, query.handler(query.function)(host, query))


def pending_of(host: Host, change: Change[Any]) -> list[Planned]:
    return cast(list[Planned], change.handler(f"pending_{change.name}")(host, change))


def apply_change(host: Host, change: Change[Result]) -> Result:
    return cast(Result, change.handler(f"apply_{change.name}")(host, change))


def answer() -> int:
    """Answer one request a line, until the controller hangs up."""
    events = Events(sys.stdout.fileno())
    login = dict(os.environ)
    while line := sys.stdin.buffer.readline():
        events.conclude(partial(_answer, line, login, events))
    return 0


def identity_of(change: Change[Any], setup: Setup) -> str:
    """Return the fingerprint by which a second caller knows that a job is its own."""
    return codec.fingerprint(VERSION, change.fingerprint(), setup.spec)


def apply_under_the_lock(
    layout: Layout, change: Change[Any], setup: Setup, events: Events, job: str = ""
) -> Any:
    """Make the change in this process, and leave the host watched."""
    identity = identity_of(change, setup)
    needs_state = change.needs_state
    with locked_host(layout, change.subject, events, setup, job, identity, needs_state) as host:
        try:
            _upgrade(host)
            return apply_change(host, change)
        finally:
            with suppress(Failure, OSError):
                ensure_watch(host)


def run_as_a_job(host: Host, change: Change[Any], request: Request, events: Events) -> Any:
    layout = host.layout
    holder = lock.holder_of(layout)
    if holder and holder.subject in change.cancels:
        events.note(f"cancelling the {holder.subject} that is running")
        lock.cancel(layout)
    elif holder and holder.job and holder.gives_way_to(change.subject):
        events.note(f"pausing the {holder.subject} in the background, whose work so far is kept")
    elif holder and holder.job:
        events.note(f"attached to the {holder.subject} job that is already running")
        running = Job(layout, holder.job)
        if holder.request == identity_of(change, request.setup):
            return running.follow(events)
        running.relay(events)  # somebody else's job, with its own verdict
    _make_folders(host)
    remember_program(layout, request.program)
    if is_nearly_full(layout.root):
        return _run_with_no_files(host, change, events)
    job = Job.new(layout)
    job.start(request, host.supervisor)
    return job.follow(events)


def _upgrade(host: Host) -> None:
    """Every change installs its own agent, so no older one meets what it stores."""
    if host.has_another_agent:
        with suppress(OSError):  # the way out must work on a full disk
            remove_idle_proxies(host)
            host.install_agent()


def _run_with_no_files(host: Host, change: Change[Any], events: Events) -> Any:
    """A job needs room for its own files. Should this process be killed, the watch recovers."""
    try:
        return apply_under_the_lock(host.layout, change, host.setup, events)
    finally:
        with suppress(Failure, OSError):
            recover_if_needed(Host(host.layout, host.setup, events))


def _answer(line: bytes, login: dict[str, str], events: Events) -> Any:
    layout, request = _locate(codec.decode(Request, json.loads(line)), login)
    enter_environment(request.setup)
    with events.relaying_the_log(request.debug):
        if request.verb == "ask":
            query = query_in(request)
            return ask(Host(layout, request.setup, events, query.needs_state), query)
        change = change_in(request)
        host = Host(layout, request.setup, events, change.needs_state)
        if request.verb == "look":
            if request.provisioning and not is_set_up(layout):
                _require_a_usable_root(layout)
            return pending_of(host, change)
        if change.is_a_job:
            return run_as_a_job(host, change, request, events)
        if change.needs_state:
            recover_if_needed(host)
            if host.has_another_agent and not lock.holder_of(layout):
                with locked_host(layout, "recover", events, host.setup) as host:
                    _upgrade(host)
        return apply_change(host, change)


def _locate(request: Request, login: dict[str, str]) -> tuple[Layout, Request]:
    """Add what only the host knows: the login's home and environment, and so the root folder."""
    os.environ.update(login)
    setup = request.setup
    if setup.scope == "system" and login.get("SUDO_USER"):
        home = pwd.getpwnam(login["SUDO_USER"]).pw_dir
    else:
        home = str(Path.home())
    layout = Layout(root_for(setup.spec, setup.scope, home))
    _nearest_folder(layout)
    environment = carried_environment(login)
    if not request.provisioning:
        with suppress(stored.Damaged):
            environment = load_setup(layout).environment
    setup = replace(setup, home=home, environment=environment)
    return layout, replace(request, setup=setup)


def _make_folders(host: Host) -> None:
    """Make any folder that is missing and, the first time, claim the root with a state file."""
    layout = host.layout
    is_new = not is_set_up(layout)
    if is_new:
        _require_a_usable_root(layout)
    layout.root.mkdir(parents=True, exist_ok=True)
    for folder, mode in layout.folders().items():
        folder.mkdir(mode, exist_ok=True)
    if is_new:
        host.claim()
        host.save()


def _nearest_folder(layout: Layout) -> Path:
    """Return as much of the root as exists."""
    nearest = next(path for path in (layout.root, *layout.root.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise BadInput(f"{nearest} is no folder.", "Choose another `root`.")
    return nearest


def _require_a_usable_root(layout: Layout) -> None:
    """Refuse also folders that hold anybody's own files, since `destroy` and `gc` empty them."""
    nearest = _nearest_folder(layout)
    if not os.access(nearest, os.W_OK):
        raise BadInput(f"We cannot write to {nearest}.", "Choose another `root`.")
    for folder in layout.folders():
        if folder != layout.models and any(path != layout.jobs for path in folder.glob("*")):
            raise BadInput(f"{folder} is not empty, and is not ours.", "Choose another `root`.")
