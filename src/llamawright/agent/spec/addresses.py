"""Where a server listens, and whether it needs a key."""

from dataclasses import dataclass
from ipaddress import ip_address
from typing import NamedTuple

from . import ServerSpec
from .door_spec import DoorSpec

FIRST_INNER_PORT = 20000
LOOPBACK = "127.0.0.1"


class Address(NamedTuple):
    """An IP address and a port. It is a tuple, as generation keys have it."""

    listen: str
    port: int

    def __str__(self) -> str:
        host = f"[{self.listen}]" if ":" in self.listen else self.listen
        return f"{host}:{self.port}"


@dataclass(frozen=True)
class Addresses:
    """A server's two addresses. They differ where a door stands before it."""

    public: Address  # what clients call
    process: Address  # what llama-server binds


def addresses_of(server: ServerSpec) -> Addresses:
    public = Address(server.listen, server.port)
    if not server.behind_door:
        return Addresses(public, process=public)
    inner_port = server.inner_port or FIRST_INNER_PORT + server.port % 10000
    return Addresses(public, process=Address(LOOPBACK, inner_port))


def needs_key(server: ServerSpec | DoorSpec) -> bool:
    if server.api_key is None:
        return not ip_address(server.listen).is_loopback
    return server.api_key


def reachable_address(listen: str) -> str:
    """Return the address at which the host itself reaches a listener."""
    return {"0.0.0.0": LOOPBACK, "::": "::1"}.get(listen, listen)
