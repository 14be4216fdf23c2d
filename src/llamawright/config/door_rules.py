"""The rules for a door, and for the settings that mean nothing without one."""

import ipaddress
import re
from urllib.parse import urlsplit

from llamawright.agent.spec.door_spec import MODEL_NAME, SAMPLED
from llamawright.config.document import Document, Where, nearest
from llamawright.config.door import DoorBlock, RemoteBlock
from llamawright.config.host_file import HostFile
from llamawright.config.name_rules import check_names
from llamawright.config.scalars import parses

ADD_A_DOOR = "Add `door: {port: 8000}`, or remove it."


def check_door(host: HostFile, document: Document) -> None:
    if host.door is None:
        _check_that_none_is_needed(host, document)
        return
    door = host.door
    if not parses(ipaddress.ip_address, door.listen):
        cause = f"`{door.listen}` is not an IP address."
        document.complain(("door", "listen"), cause, "Try 127.0.0.1 or 0.0.0.0.")
    if door.keys and door.api_key is False:
        document.complain(
            ("door", "api_key"), "`keys` would not be asked for.", "Keep one of them."
        )
    for name, server in host.servers.items():
        if server.pinned and server.idle_unload:
            cause = "a pinned server is never unloaded."
            document.complain(("servers", name, "idle_unload"), cause, "Remove it, or `pinned`.")
    _check_aliases(host, door, document)
    check_names(host, door, document)
    for name, remote in door.remotes.items():
        _check_remote(remote, ("door", "remotes", name), document)
        _check_fallback(host, door, name, document)


def _check_that_none_is_needed(host: HostFile, document: Document) -> None:
    for name, server in host.servers.items():
        is_sampled = server.workload is not None and server.workload.requests == SAMPLED
        needs = {"aliases": server.aliases, "names": server.names, "pinned": server.pinned}
        for key, is_set in (needs | {"workload": is_sampled}).items():
            if is_set:
                document.complain(("servers", name, key), "this needs a door.", ADD_A_DOOR)


def _check_aliases(host: HostFile, door: DoorBlock, document: Document) -> None:
    """Only `aliases` can give one name to several, which then share its requests."""
    owners = {name: name for name in host.servers}
    kinds: dict[str, str] = {name: server.kind for name, server in host.servers.items()}
    claims: list[tuple[str, str, Where]] = []
    for name, server in host.servers.items():
        if server.alias:
            claims.append((server.alias, name, ("servers", name, "alias")))
        for alias in filter(None, (server.alias, *server.aliases)):
            if kinds.setdefault(alias, server.kind) != server.kind:
                cause = f"`{alias}` is a name of a server of another kind."
                document.complain(("servers", name, "aliases"), cause, "Choose another.")
    for name in door.remotes:
        where = ("door", "remotes", name)
        if name in host.servers:
            fix = "Give it another name here, and put its own in `model`."
            document.complain(where, "a server has this name.", fix)
        elif not re.fullmatch(MODEL_NAME, name):
            document.complain(where, "this cannot be a model's name.", "Use ASCII, with no spaces.")
        claims.append((name, name, where))
    for claimed, claimant, place in claims:
        owner = owners.setdefault(claimed, claimant)
        if owner != claimant:
            fix = "Choose another or, to share its requests, put it in `aliases`."
            document.complain(place, f"`{claimed}` is a name of `{owner}`.", fix)
    of_remotes = [alias for remote in door.remotes.values() for alias in remote.aliases]
    of_servers = [name for server in host.servers.values() for name in server.names]
    _check_keys(door, [*kinds, *of_servers, *door.remotes, *of_remotes], document)


def _check_keys(door: DoorBlock, models: list[str], document: Document) -> None:
    for index, (name, key) in enumerate(zip(door.key_names, door.keys, strict=True)):
        where = ("door", "keys", index)
        if name in door.key_names[:index]:
            document.complain(where, f"another key is named `{name}`.", "Choose another name.")
        if key.owner and key.models:
            cause = "an owner's key sees every model."
            document.complain((*where, "models"), cause, "Remove it, or `owner`.")
        for model in key.models:
            if model not in models:
                document.complain(
                    (*where, "models"), f"there is no model `{model}`.", nearest(model, models)
                )


def _check_remote(remote: RemoteBlock, where: Where, document: Document) -> None:
    if not parses(lambda text: urlsplit(text).port, remote.url):
        document.complain((*where, "url"), "this is not a URL.", "Correct its host and port.")
    if remote.wake and not parses(ipaddress.IPv4Address, remote.wake.broadcast):
        cause = f"`{remote.wake.broadcast}` is not an IPv4 address."
        document.complain((*where, "wake", "broadcast"), cause, "For example: 10.0.0.255")


def _check_fallback(host: HostFile, door: DoorBlock, name: str, document: Document) -> None:
    where = ("door", "remotes", name, "fallback")
    known = [*host.servers, *door.remotes]
    fallback = door.remotes[name].fallback
    if fallback is not None and fallback not in known:
        document.complain(where, "there is no such server or remote.", nearest(fallback, known))
        return
    for _ in door.remotes:
        if fallback == name:
            document.complain(where, "the fallbacks go round in a circle.", "End them at a server.")
            return
        fallback = door.remotes[fallback].fallback if fallback in door.remotes else None
