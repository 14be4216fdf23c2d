"""Work that takes time, or the host's lock. The watch hands it to another process."""

import time

from ..host import Host
from ..system import archive


def undo(host: Host, name: str) -> None:
    _detach(host, "undo", name, str(host.state.servers[name].current))


def check(host: Host) -> None:
    _detach(host, "rebuild", "--if-due")


def recover(host: Host) -> None:
    _detach(host, "recover")


def tune(host: Host) -> None:
    _detach(host, "tune", "--if-due")


def warm(host: Host, name: str) -> None:
    _detach(host, "warm", name)


def renew(host: Host, name: str) -> None:
    _detach(host, "renew", name)


def _detach(host: Host, verb: str, *words: str) -> None:
    agent = host.layout.agent
    host.supervisor.detach(
        f"job-{time.time_ns()}",
        archive.command(agent, verb, *words),
        afterwards=() if verb == "recover" else archive.command(agent, "recover"),
    )
