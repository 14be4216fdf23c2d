"""Which TCP ports are free, and which are in use."""

import errno
import socket
import sys
from collections.abc import Iterable, Iterator

from ..spec.addresses import LOOPBACK
from .files import read_text

LISTENING = "0A"  # a socket's state in /proc/net/tcp
CONNECTED = ("01", "02")  # established, or being so
LOOPBACK_IN_TABLES = f"{int.from_bytes(socket.inet_aton(LOOPBACK), sys.byteorder):08X}"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def listening_ports(pid: int | str = "self") -> set[int]:
    """List the ports that anything in that process's network listens on."""
    return {_port_of(local) for local, _, state in _sockets(pid) if state == LISTENING}


def connections_to(port: int) -> int:
    """Count the connections that this machine has made to that port of its own loopback."""
    wanted = f"{LOOPBACK_IN_TABLES}:{port:04X}"
    sockets = _sockets("self", ["tcp"])  # each table costs the kernel up to 10 ms, even if empty
    return sum(1 for _, far, state in sockets if far == wanted and state in CONNECTED)


def _sockets(pid: int | str, tables: Iterable[str] = ("tcp", "tcp6")) -> Iterator[list[str]]:
    """Yield each TCP socket's own address, its far end and its state."""
    for table in tables:
        rows = read_text(f"/proc/{pid}/net/{table}").splitlines()[1:]  # after the headings
        yield from (row.split()[1:4] for row in rows)


def _port_of(address: str) -> int:
    return int(address.rpartition(":")[2], 16)


def why_unavailable(listen: str, port: int) -> str | None:
    """Say why a server could not listen there, or return None if it could.

    Ask before a start, since ik_llama.cpp would silently share a port that is taken.
    """
    error = _bind_error(listen, port, socket.SO_REUSEADDR)
    if error is None or _lingers(error, port):
        return None
    return str(error.strerror)


def is_lingering(listen: str, port: int, option: int) -> bool:
    """Whether only closed connections keep the port from a server that binds with that option."""
    error = _bind_error(listen, port, option)
    return error is not None and _lingers(error, port)


def _lingers(error: OSError, port: int) -> bool:
    return error.errno == errno.EADDRINUSE and port not in listening_ports()


def _bind_error(listen: str, port: int, option: int) -> OSError | None:
    family = socket.AF_INET6 if ":" in listen else socket.AF_INET
    try:
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, option, 1)
            probe.bind((listen, port))
    except OSError as error:
        return error
    return None
