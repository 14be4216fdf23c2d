"""Which TCP ports are free."""

import errno
import socket

from .files import read_text

LOOPBACK = "127.0.0.1"
LISTENING = "0A"  # a socket's state in /proc/net/tcp


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def listening_ports(pid: int | str = "self") -> set[int]:
    """List the ports that anything in that process's network listens on."""
    ports = set()
    for table in ("tcp", "tcp6"):
        rows = read_text(f"/proc/{pid}/net/{table}").splitlines()[1:]  # after the headings
        for row in rows:
            _, local_address, _, state, *_ = row.split()
            if state == LISTENING:
                hexadecimal_port = local_address.rpartition(":")[2]
                ports.add(int(hexadecimal_port, 16))
    return ports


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
