"""Stopping servers until their owner starts them."""

from ..host import Host
from ..servers import draining, needs, serving, transitions
from .changes import Stop
from .choosing import chosen_or_all
from .operation import Planned


def pending(host: Host, asked: Stop) -> list[Planned]:
    return [Planned(f"stop `{name}`") for name in _to_stop(host, asked)]


def apply(host: Host, asked: Stop) -> None:
    for name in _to_stop(host, asked):
        if serving.is_running(host, name) and not asked.force:
            needs.require_a_way_back(host, name, "To stop it all the same, add --force.")
        with draining.emptied(host, name, at_most=draining.BRIEF):
            transitions.set_stopped(host, name, stopped=True)


def _to_stop(host: Host, asked: Stop) -> list[str]:
    names = chosen_or_all(host, asked.server)
    return [name for name in names if not serving.is_stopped(host, name)]
