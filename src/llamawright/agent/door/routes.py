"""Where each model's requests go. The door's script and the keeper read this for every request."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from ..spec.addresses import Address, addresses_of, reachable_address
from ..spec.door_spec import Remote, WakeSpec
from ..store import codec
from ..store.layout import Layout
from ..store.programs import service_of
from ..store.state import Generation, State
from ..system.files import read_text
from .folder import ROUTES, Folder
from .record import Door

USUAL_BASE = "/v1"


@dataclass(frozen=True)
class Accepted:
    """A client's key. Comparing digests tells nothing by the time that it takes."""

    digest: str
    until: float | None = None


@dataclass(frozen=True)
class Local:
    name: str
    names: tuple[str, ...]
    kind: str
    address: str
    own_port: int | None  # if the door holds it
    accepted: tuple[Accepted, ...]  # at that port
    key: str = field(repr=False)
    stopped: bool
    sampled: bool
    idle_unload: int | None
    unloaded_mark: str


@dataclass(frozen=True)
class Elsewhere:
    name: str
    names: tuple[str, ...]
    scheme: str
    authority: str
    hostname: str
    base: str  # the path that stands for /v1
    model: str
    key: str = field(repr=False)
    wake: WakeSpec | None
    fallback: str | None
    wait: int


@dataclass(frozen=True)
class Routes:
    port: int
    accepted: tuple[Accepted, ...]
    wait: int
    max_waiting: int
    servers: tuple[Local, ...]
    remotes: tuple[Elsewhere, ...]

    def named(self, name: str) -> Local | Elsewhere | None:
        everyone: list[Local | Elsewhere] = [*self.servers, *self.remotes]
        return next((route for route in everyone if route.name == name), None)

    def owner_of(self, port: int) -> Local | None:
        return next((server for server in self.servers if server.own_port == port), None)


def routes_of(layout: Layout, door: Door, state: State) -> Routes:
    return Routes(
        port=door.settings.port,
        accepted=tuple(Accepted(_digest(key.value), key.until) for key in door.keys),
        wait=door.settings.wait,
        max_waiting=door.settings.max_waiting,
        servers=tuple(
            _local(layout, door, name, generation, state.servers[name].stopped)
            for name, generation in generations_of(door, state).items()
        ),
        remotes=tuple(_elsewhere(door, name, remote) for name, remote in door.remotes.items()),
    )


def generations_of(door: Door, state: State) -> dict[str, Generation]:
    """Return what each server is to run. A port that changes hands is the newcomer's alone."""
    by_port: dict[int, tuple[str, Generation]] = {}
    for name in dict.fromkeys([*door.servers, *state.servers]):
        generation = state.generation_to_run(name)
        if generation and (generation.settings.port not in by_port or state.servers[name].switch):
            by_port[generation.settings.port] = (name, generation)
    return dict(by_port.values())


def published(folder: Folder) -> Routes:
    return codec.decode(Routes, json.loads((folder.path / ROUTES).read_bytes()))


def _local(layout: Layout, door: Door, name: str, generation: Generation, stopped: bool) -> Local:
    settings = generation.settings
    listing = door.listing(name)
    addresses = addresses_of(settings)
    listen, port = addresses.process if settings.behind_door else addresses.public
    # Whether it needs one or not, since the generation that bridges a switch may.
    keys = _keys_in(layout.keys / name)
    # Where its key file is gone, nobody is let in.
    digests = [_digest(key) for key in keys] or ["none"]
    return Local(
        name=name,
        names=tuple(dict.fromkeys(filter(None, (name, settings.alias, *listing.aliases)))),
        kind=settings.kind,
        address=str(Address(reachable_address(listen), port)),
        own_port=addresses.public.port if settings.behind_door else None,
        accepted=tuple(map(Accepted, digests)) if generation.key_file else (),
        key=keys[0] if keys else "",
        stopped=stopped,
        sampled=listing.sampled,
        idle_unload=settings.idle_unload if settings.behind_door and not listing.pinned else None,
        unloaded_mark=str(layout.unloaded(service_of(name))),
    )


def _elsewhere(door: Door, name: str, remote: Remote) -> Elsewhere:
    settings = remote.settings
    url = urlsplit(settings.url)
    usual_wait = 0 if settings.fallback else door.settings.wait
    return Elsewhere(
        name=name,
        names=(name, *settings.aliases),
        scheme=url.scheme,
        authority=url.netloc,
        hostname=url.hostname or "",
        base=url.path.rstrip("/") or USUAL_BASE,
        model=settings.model or name,
        key=remote.key,
        wake=settings.wake,
        fallback=settings.fallback,
        wait=usual_wait if settings.wait is None else settings.wait,
    )


def _keys_in(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
