"""Which key, address and model name a server has. No generation brings its own back."""

import secrets
from collections.abc import Sequence
from pathlib import Path

from ..host import Host
from ..spec import ServerSpec
from ..spec.addresses import addresses_of
from ..store.codec import changed
from ..store.state import Generation, Server
from ..system.files import read_text, replace_private_file


def ensure_key(host: Host, name: str, key: str | None = None) -> Path:
    """Return the server's key file, first giving it `key` or a new one if it has none."""
    path = host.layout.keys / name
    if not read_text(path).strip():  # an empty key file would switch authentication off
        write_keys(host, path, [key or secrets.token_hex(24)])
    return path


def write_keys(host: Host, path: Path, keys: Sequence[str]) -> None:
    replace_private_file(path, "".join(f"{key}\n" for key in keys), host.server_group)


def api_key_of(generation: Generation) -> str | None:
    if generation.key_file is None:
        return None
    return read_text(generation.key_file).strip().partition("\n")[0]


def known_as(host: Host, name: str, settings: ServerSpec) -> str:
    """Return the name under which the server has served so far: its own, unless that is new."""
    if host.state.incumbent(name):
        return name
    holders = holders_of_port(host, name, settings)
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


def holders_of_port(host: Host, name: str, settings: ServerSpec) -> list[str]:
    """List who has the public port now, of the server itself and those that left the host file."""
    wanted_port = addresses_of(settings).public.port
    holders = []
    for other, generation in host.state.incumbents().items():
        makes_way = other == name or other not in host.spec.servers
        if makes_way and addresses_of(generation.settings).public.port == wanted_port:
            holders.append(other)
    return holders
