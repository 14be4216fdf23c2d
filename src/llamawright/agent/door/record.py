"""The door as it was last opened. The host keeps it so, whatever the host file now says."""

import secrets
import time
from dataclasses import dataclass, field, replace
from typing import Any

from ..spec import ServerSpec, Spec, request
from ..spec.door_spec import SAMPLED, DoorSecrets, DoorSpec, Remote
from ..store import codec, stored
from ..store.layout import Layout


@dataclass(frozen=True)
class Key:
    value: str = field(repr=False)
    until: float | None = None  # set once a newer one has replaced it


@dataclass(frozen=True)
class Listing:
    """What the door knows of a server that is no part of a generation."""

    aliases: tuple[str, ...] = ()
    pinned: bool = False
    sampled: bool = False


@dataclass(frozen=True)
class Door:
    settings: DoorSpec
    servers: dict[str, Listing]  # in the host file's order
    remotes: dict[str, Remote]
    keys: tuple[Key, ...]  # the newest first; none if the door is open to all
    has_given_keys: bool = False
    certificate: str = field(default="", repr=False)  # with its key, in PEM
    format: int = request.FORMAT

    def listing(self, name: str) -> Listing:
        return self.servers.get(name, Listing())

    @property
    def key(self) -> str | None:
        return self.keys[0].value if self.keys else None

    def with_a_new_key(self, overlap: int) -> "Door":
        """Let every key so far work for at most that many more seconds."""
        now = time.time()
        end = now + overlap
        lapsing = [replace(key, until=min(key.until or end, end)) for key in self.keys]
        kept = [key for key in lapsing if (key.until or 0) > now]
        return replace(self, keys=(_new_key(), *kept))


def wanted_door(
    spec: Spec, given: DoorSecrets, needs_key: bool, certificate: str, earlier: Door | None
) -> Door:
    assert spec.door
    return Door(
        settings=spec.door,
        servers={name: _listing_of(server) for name, server in spec.servers.items()},
        remotes=given.remotes,
        keys=keys_for(needs_key, given, earlier),
        has_given_keys=bool(given.keys),
        certificate=certificate,
    )


def has_door(layout: Layout) -> bool:
    return stored.exists(layout.door)


def load_door(layout: Layout) -> Door | None:
    if not has_door(layout):
        return None
    try:
        return stored.load(layout.door, parse_door)
    except stored.Damaged as damage:
        raise stored.Damaged(damage.cause, "Run provision, which stores it again.") from None


def sound_door(layout: Layout) -> Door | None:
    """Take a damaged record for none, for work that can go on without it."""
    try:
        return load_door(layout)
    except stored.Damaged:
        return None


def parse_door(data: Any) -> Door:
    return codec.decode(Door, data)


def save_door(layout: Layout, door: Door) -> None:
    stored.save(layout, layout.door, codec.dumps(door, indent=1))


def _listing_of(server: ServerSpec) -> Listing:
    is_sampled = server.workload is not None and server.workload.requests == SAMPLED
    return Listing(server.aliases, server.pinned, is_sampled)


def keys_for(needs_key: bool, given: DoorSecrets, earlier: Door | None) -> tuple[Key, ...]:
    if given.keys:
        return tuple(map(Key, given.keys))
    if not needs_key:
        return ()
    if earlier and earlier.keys and not earlier.has_given_keys:
        return earlier.keys
    if earlier is None and given.last_key:
        return (Key(given.last_key),)
    return (_new_key(),)


def _new_key() -> Key:
    return Key(secrets.token_hex(24))
