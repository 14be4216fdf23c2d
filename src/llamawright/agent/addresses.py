"""Where a server listens, and whether it needs a key."""

import socket
from ipaddress import ip_address

from .spec import ServerSpec

LOOPBACK = "127.0.0.1"


def needs_key(server: ServerSpec) -> bool:
    return not ip_address(server.listen).is_loopback if server.api_key is None else server.api_key


def reachable_address(listen: str) -> str:
    """The address at which the host itself reaches a listener."""
    return {"0.0.0.0": LOOPBACK, "::": "::1"}.get(listen, listen)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def why_unavailable(listen: str, port: int) -> str | None:
    """Asked before a start, since ik_llama.cpp would silently share a port that is taken."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in listen else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((listen, port))
    except OSError as error:
        return str(error.strerror)
    return None
