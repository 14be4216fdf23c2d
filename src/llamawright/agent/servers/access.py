"""Which key, address and model name a server has. No generation brings its own back."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..engines import flags
from ..engines.engine import Spelling
from ..host import Host
from ..spec import ServerSpec
from ..spec.addresses import addresses_of, needs_key
from ..spec.door_spec import Remote
from ..store.state import KEY_FLAG, Generation, Server
from ..system.files import read_text, replace_private_file
from . import predecessors

# What clients depend on, and the flags that say the same.
ADDRESS = ("listen", "port", "inner_port", "behind_door")
SETTINGS = (*ADDRESS, "api_key", "alias")
FLAGS = {KEY_FLAG, "--api-key", "--alias", "-a"}


def as_wanted(host: Host, name: str, settings: ServerSpec) -> ServerSpec:
    """Return the host file's settings, with the key of a server that ours has taken over from."""
    if settings.api_key is not None or needs_key(settings):
        return settings
    incumbent = host.state.incumbent(known_as(host, name, settings))
    # A key that it has inherited stays with it on another port.
    file = incumbent.key_file if incumbent else key_file(host, name)
    ours = set(read_text(file).split()) if file else set()
    had_a_key = any(
        theirs.keys and (theirs.port == settings.port or ours.intersection(theirs.keys))
        for theirs in predecessors.remembered(host.layout).values()
    )
    is_open_now = incumbent and incumbent.settings.port == settings.port and not incumbent.key_file
    return replace(settings, api_key=True) if had_a_key and not is_open_now else settings


def door_needs_key(host: Host, remotes: Iterable[Remote]) -> bool:
    """The door uses the keys of all that is behind it, so it must not give them to anyone."""
    door = host.spec.door_in_effect
    assert door
    if door.api_key is not None:
        return door.api_key
    servers = [as_wanted(host, name, settings) for name, settings in host.spec.servers.items()]
    has_a_key = any(map(needs_key, servers)) or any(remote.key for remote in remotes)
    leaving = [
        each for name, each in host.state.incumbents().items() if name not in host.spec.servers
    ]
    return needs_key(door) or has_a_key or any(each.key_file for each in leaving)


def carry_over(current: Generation, earlier: Generation) -> None:
    """Give a generation that is coming back the key, address and name that clients now use."""
    kept: dict[str, Any] = {name: getattr(current.settings, name) for name in SETTINGS}
    args = _with_access_of(current.settings.args, earlier.settings.args)
    settings = replace(earlier.settings, args=args, **kept)
    arguments = _with_access_of(current.arguments, earlier.arguments)
    if (settings, arguments) != (earlier.settings, earlier.arguments):
        earlier.settings = settings
        earlier.arguments = arguments
        earlier.key = ""  # its fingerprint no longer describes it


def lock(host: Host, name: str) -> None:
    """Have the incumbent ask for a key from its next start. The caller saves the state."""
    incumbent = host.state.incumbents()[name]
    incumbent.arguments += (KEY_FLAG, str(ensure_key(host, name)))  # first, since it may fail
    incumbent.settings = replace(incumbent.settings, api_key=True)
    incumbent.key = ""


def _with_access_of(current: Spelling, earlier: Spelling) -> Spelling:
    def of_access(words: Spelling) -> list[Spelling]:
        return [group for group in flags.by_flag(words) if flags.name_of(group) in FLAGS]

    if of_access(current) == of_access(earlier):
        return earlier
    others = [group for group in flags.by_flag(earlier) if group not in of_access(earlier)]
    return flags.words_of([*others, *of_access(current)])


def key_file(host: Host, name: str) -> Path:
    return host.layout.keys / name


def ensure_key(host: Host, name: str, key: str | None = None) -> Path:
    """Return the server's key file, first giving it `key` or a new one if it has none."""
    path = key_file(host, name)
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
    keys = read_text(key_file(host, former)).splitlines()
    if former != name and keys:
        write_keys(host, key_file(host, name), keys)


def inherit_generations(host: Host, name: str, former: str) -> None:
    """Move the past to the new name, and leave the old nothing to run. The caller saves."""
    old = host.state.servers[former]
    server = host.state.servers[name]
    server.previous = old.previous
    server.declined = old.declined
    server.refreshed_at = old.refreshed_at
    host.state.servers[former] = Server()
    # A later server of the old name must not share its key with these.
    old_key_file = key_file(host, former)
    new_key_file = str(key_file(host, name))
    for generation in host.state.generations.values():
        if generation.key_file == old_key_file:
            generation.arguments = tuple(
                new_key_file if word == str(old_key_file) else word for word in generation.arguments
            )


def holders_of_port(host: Host, name: str, settings: ServerSpec) -> list[str]:
    """List who has the public port now, of the server itself and those that left the host file."""
    wanted_port = addresses_of(settings).public.port
    holders = []
    for other, generation in host.state.incumbents().items():
        makes_way = other == name or other not in host.spec.servers
        if makes_way and addresses_of(generation.settings).public.port == wanted_port:
            holders.append(other)
    return holders
