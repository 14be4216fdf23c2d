"""Keeping the user's own servers in mind, so that neither a VM's restart nor our failure loses one."""

from ..answers import TheirServer
from ..host import Host
from ..servers import predecessors, transitions
from ..system.processes import Process


def running(host: Host) -> dict[str, TheirServer]:
    """By the name of the server that wants its port."""
    known = predecessors.remembered(host.layout)
    return {
        name: TheirServer(
            predecessors.title_of(process, process.unit()),
            bool(process.keys),
            known[name].speeds if name in known else {},
        )
        for name, process in _holders(host).items()
    }


def pending(host: Host) -> list[str]:
    noting = [
        f"note how your server on port {each.port} runs, and its speed"
        for each in _unnoted(host).values()
    ]
    return noting + ["start your own server again" for _ in predecessors.lost_in_a_restart(host)]


def apply(host: Host) -> None:
    for name, process in _unnoted(host).items():
        predecessors.remember(host, name, process)
    for name in predecessors.lost_in_a_restart(host):
        transitions.bring_back_predecessor(host, name)


def _holders(host: Host) -> dict[str, Process]:
    found = {
        name: predecessors.holder_of(server.port) for name, server in host.spec.servers.items()
    }
    return {name: process for name, process in found.items() if process}


def _unnoted(host: Host) -> dict[str, Process]:
    known = {name: each.process.argv for name, each in predecessors.remembered(host.layout).items()}
    return {
        name: process for name, process in _holders(host).items() if known.get(name) != process.argv
    }
