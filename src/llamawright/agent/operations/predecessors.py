"""Keeping the user's own servers in mind, so that no restart and no failure of ours loses one."""

from ..host import Host
from ..servers import predecessors, transitions
from ..spec.addresses import addresses_of
from ..spec.answers import TheirServer
from ..system.processes import Process
from .changes import NotePredecessors
from .operation import Planned
from .queries import TheirServers


def running(host: Host, asked: TheirServers) -> dict[str, TheirServer]:
    """Return each by the name of the server that wants its port."""
    known = predecessors.remembered(host.layout)
    return {
        name: TheirServer(
            title=predecessors.title_of(process, process.unit()),
            has_key=bool(process.keys),
            speeds=known[name].speeds if name in known else {},
        )
        for name, process in _holders(host).items()
    }


def pending(host: Host, asked: NotePredecessors) -> list[Planned]:
    planned = []
    for process in _unnoted(host).values():
        planned.append(Planned(f"note how your server on port {process.port} runs, and its speed"))
    for _ in predecessors.lost_in_a_restart(host):
        planned.append(Planned("start your own server again"))
    return planned


def apply(host: Host, asked: NotePredecessors) -> None:
    for name, process in _unnoted(host).items():
        predecessors.remember(host, name, process)
    for name in predecessors.lost_in_a_restart(host):
        transitions.bring_back_predecessor(host, name)


def _holders(host: Host) -> dict[str, Process]:
    holders = {}
    for name, settings in host.spec.servers.items():
        if process := predecessors.holder_of(addresses_of(settings).public.port):
            holders[name] = process
    return holders


def _unnoted(host: Host) -> dict[str, Process]:
    known = predecessors.remembered(host.layout)
    return {
        name: process
        for name, process in _holders(host).items()
        if name not in known or known[name].process.argv != process.argv
    }
