"""Replacing a server's process, whatever it is doing."""

from contextlib import nullcontext

from ..errors import Failure
from ..host import Host
from ..servers import draining, needs, serving, transitions
from .changes import Restart
from .choosing import chosen_or_all
from .operation import Planned


def pending(host: Host, asked: Restart) -> list[Planned]:
    return [Planned(f"restart `{name}`") for name in _to_restart(host, asked)]


def apply(host: Host, asked: Restart) -> None:
    names = _to_restart(host, asked)
    for name in names:
        if not asked.force and serving.is_available(host, name):
            needs.require_a_way_back(host, name, "To restart it all the same, add --force.")
    for name in names:
        host.reporter.progress(f"restarting `{name}`")
        if serving.is_unloaded(host, name):
            continue  # its next request gets a new process
        _replace(host, name, asked.force)
        try:
            transitions.wait_until_ready(host, name)
        except transitions.NotReady as failure:
            cause = f"The server `{name}` did not come back: {failure.cause}"
            raise Failure(cause, "The watch goes on trying. Run provision, or roll back.") from None


def _replace(host: Host, name: str, force: bool) -> None:
    """Behind a door its open requests end first, since new ones can wait."""
    waits = host.state.incumbents()[name].settings.behind_door and not force
    with draining.emptied(host, name, draining.BRIEF) if waits else nullcontext():
        pid = transitions.condition(host, name).pid
        if not transitions.replace_unless_held(host, name, pid):
            cause = f"A job or the watch is restarting `{name}` already."
            raise Failure(cause, "Wait for that, or run the cancel task.")


def _to_restart(host: Host, asked: Restart) -> list[str]:
    """Leave out the stopped servers, and fail if that is all of them."""
    names = chosen_or_all(host, asked.server)
    started = [name for name in names if not serving.is_stopped(host, name)]
    if not started:
        serving.require_started(host, names[0])
    return started
