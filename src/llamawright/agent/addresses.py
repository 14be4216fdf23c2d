"""Where a server listens, and whether it needs a key."""

from ipaddress import ip_address

from .spec import ServerSpec
from .system.ports import LOOPBACK


def needs_key(server: ServerSpec) -> bool:
    return not ip_address(server.listen).is_loopback if server.api_key is None else server.api_key


def reachable_address(listen: str) -> str:
    """The address at which the host itself reaches a listener."""
    return {"0.0.0.0": LOOPBACK, "::": "::1"}.get(listen, listen)
