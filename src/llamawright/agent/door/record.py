"""The door as it was last opened. The host keeps it so, whatever the host file now says."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..spec import ServerSpec, Spec, request
from ..spec.door_spec import (
    SAMPLED,
    USUAL_KEY,
    DoorSecrets,
    DoorSpec,
    NameSpec,
    Priority,
    Remote,
    WantedKey,
)
from ..store import codec, stored
from ..store.layout import Layout


@dataclass(frozen=True)
class Key:
    value: str = field(repr=False)
    until: float | None = None  # set once a newer one has replaced it
    name: str = USUAL_KEY
    priority: Priority = "normal"
    models: tuple[str, ...] = ()
    is_given: bool = False  # by the host file, and not generated
    owner: bool | None = None  # as the host file has it


@dataclass(frozen=True)
class Listing:
    """What the door knows of a server that is no part of a generation."""

    aliases: tuple[str, ...] = ()
    pinned: bool = False
    sampled: bool = False
    saves_prompts: bool = True
    names: dict[str, NameSpec] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Door:
    settings: DoorSpec
    servers: dict[str, Listing]  # in the host file's order
    remotes: dict[str, Remote]
    keys: tuple[Key, ...]  # of one name, the newest first; none if the door is open to all
    has_given_keys: bool = False  # format 1 said it of all at once
    certificate: str = field(default="", repr=False)  # with its key, in PEM
    format: int = request.FORMAT

    def listing(self, name: str) -> Listing:
        return self.servers.get(name, Listing())

    def key_named(self, name: str | None) -> Key | None:
        """Return its newest key of that name or, with none, its first."""
        return next((key for key in self.keys if name in (None, key.name)), None)

    def is_generated(self, key: Key) -> bool:
        return not (key.is_given or self.has_given_keys)

    def with_a_new_key(self, old: Key, overlap: int) -> "Door":
        """Let every key of that name work for at most that many more seconds."""
        now = time.time()
        end = now + overlap
        keys = []
        for key in self.keys:
            if key == old:
                keys.append(replace(old, value=_new_value()))
            if key.name != old.name:
                keys.append(key)
            elif (until := min(key.until or end, end)) > now:
                keys.append(replace(key, until=until))
        return replace(self, keys=tuple(keys))


def wanted_door(
    spec: Spec, given: DoorSecrets, needs_key: bool, certificate: str, earlier: Door | None
) -> Door:
    assert spec.door_in_effect
    return Door(
        settings=spec.door_in_effect,
        servers={name: _listing_of(server) for name, server in spec.servers.items()},
        remotes=given.remotes,
        keys=keys_for(needs_key, given, earlier),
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
        raise stored.Damaged(
            damage.cause, "Run `llamawright provision`, which stores it again."
        ) from None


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
    return Listing(server.aliases, server.pinned, is_sampled, server.save_prompts, server.names)


def keys_for(needs_key: bool, given: DoorSecrets, earlier: Door | None) -> tuple[Key, ...]:
    """A generated key keeps its value, and so do those that it has replaced, until they lapse."""
    keys = []
    known = [key for key in earlier.keys if earlier.is_generated(key)] if earlier else []
    for wanted in given.keys or [WantedKey()] * needs_key:
        values = [key for key in known if key.name == wanted.name]
        if wanted.value:
            values = [Key(wanted.value, is_given=True)]
        elif not values:
            last = None if earlier else given.last_keys.get(wanted.name)
            values = [Key(last or _new_value())]
        for key in values:
            named = replace(key, name=wanted.name, priority=wanted.priority)
            keys.append(replace(named, models=wanted.models, owner=wanted.owner))
    return tuple(keys)


def is_an_owners(key: Key, keys: Sequence[Key]) -> bool:
    """Where the host file names no owner, it is the only key or the usual one, if not limited."""
    if key.owner is not None or any(each.owner for each in keys):
        return bool(key.owner)
    is_alone = all(each.name == key.name for each in keys)
    return (is_alone or key.name == USUAL_KEY) and not key.models


def key_changes(before: Sequence[Key], after: Sequence[Key]) -> list[str]:
    """Say whose keys come, go or change."""
    old, new = ({key.value: key for key in keys if key.until is None} for keys in (before, after))
    changes = [f"revoke the door's key `{old[value].name}`" for value in old if value not in new]
    for value, key in new.items():
        if value not in old:
            changes.append(f"give the door the key `{key.name}`")
        elif (key.priority, key.models) != (old[value].priority, old[value].models):
            changes.append(f"change what the door's key `{key.name}` may do")
        elif (is_now := is_an_owners(key, after)) != is_an_owners(old[value], before):
            what = "an owner's" if is_now else "an ordinary one"
            changes.append(f"make the door's key `{key.name}` {what}")
    return changes


def _new_value() -> str:
    return secrets.token_hex(24)
