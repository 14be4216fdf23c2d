"""A server that has a new name in the host file, and the same port, is the same server."""

from ..host import Host
from ..spec import ServerSpec
from ..store.codec import changed
from ..store.state import Generation, Server
from ..system.files import read_text
from . import ports
from .keys import write_keys


def known_as(host: Host, name: str, settings: ServerSpec) -> str:
    """Return the name under which the server has served so far: its own, unless that is new."""
    if host.state.incumbent(name):
        return name
    holders = ports.holders_of_port(host, name, settings)
    return holders[0] if holders else name


def inherit_key(host: Host, name: str, former: str) -> None:
    keys = read_text(host.layout.keys / former).splitlines()
    if former != name and keys:
        write_keys(host, host.layout.keys / name, keys)


def inherit_generations(host: Host, name: str, former: str) -> None:
    """Move the past to the new name, and leave the old nothing to run. The caller saves."""
    old = host.state.servers[former]
    server = host.state.servers[name]
    server.previous = old.previous
    server.declined = old.declined
    server.refreshed_at = old.refreshed_at
    host.state.servers[former] = Server()
    # A later server of the old name must not share its key with these.
    old_key_file = host.layout.keys / former
    for number, generation in host.state.generations.items():
        if generation.key_file == old_key_file:
            host.state.generations[number] = _with_key_file(generation, host, name)


def _with_key_file(generation: Generation, host: Host, name: str) -> Generation:
    old = str(generation.key_file)
    new = str(host.layout.keys / name)
    arguments = tuple(new if word == old else word for word in generation.arguments)
    return changed(generation, arguments=arguments)
