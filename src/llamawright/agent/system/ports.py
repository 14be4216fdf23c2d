"""Which TCP ports are free."""

import errno
import socket

from .files import read_text

LOOPBACK = "127.0.0.1"
LISTENING = "0A"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def listening_ports(pid: int | str = "self") -> set[int]:
    """Those that anything in that process's network listens on."""
    rows = (
        line.split() for table in ("tcp", "tcp6") for line in read_text(f"/proc/{pid}/net/{table}").splitlines()[1:]
    )
    return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == LISTENING}


def why_unavailable(listen: str, port: int) -> str | None:
    """Asked before a start, since ik_llama.cpp would silently share a port that is taken."""
    error = _bind_error(listen, port, socket.SO_REUSEADDR)
    return None if error is None or _lingers(error, port) else str(error.strerror)


def is_lingering(listen: str, port: int, option: int) -> bool:
    """Whether only closed connections keep the port from a server that binds with that option."""
    error = _bind_error(listen, port, option)
    return error is not None and _lingers(error, port)


def _lingers(error: OSError, port: int) -> bool:
    return error.errno == errno.EADDRINUSE and port not in listening_ports()


def _bind_error(listen: str, port: int, option: int) -> OSError | None:
    try:
        with socket.socket(socket.AF_INET6 if ":" in listen else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, option, 1)
            probe.bind((listen, port))
    except OSError as error:
        return error
    return None
