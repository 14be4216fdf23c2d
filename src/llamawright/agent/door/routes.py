"""Where each model's requests go. This writes the table that the door follows."""

import json
from pathlib import Path
from urllib.parse import urlsplit

from ..engines import engine_named, flags
from ..host import Host
from ..models.footprint import USUAL_SLOTS
from ..models.traits import traits_of
from ..spec import SAMPLING, ServerSpec
from ..spec.addresses import Address, addresses_of, reachable_address
from ..spec.door_spec import Remote
from ..store import codec, slot_files
from ..store.programs import service_of
from ..store.state import Generation, State
from ..system import archive
from ..system.files import read_text
from . import prompts
from .folder import ROUTES, Folder
from .record import Door, is_an_owners
from .table import Accepted, Listener, Local, RemoteRoute, Routes, digest_of

USUAL_BASE = "/v1"
SHIFTING = {"--context-shift", "--no-context-shift"}


def routes_of(host: Host, door: Door, state: State) -> Routes:
    generations = generations_of(door, state)
    return Routes(
        host=host.spec.name,
        settings=door.settings,
        accepted=tuple(
            Accepted(
                digest_of(key.value),
                key.until,
                key.name,
                key.priority,
                key.models,
                is_an_owners(key, door.keys),
            )
            for key in door.keys
        ),
        servers=tuple(
            _local(host, door, name, generation, state.servers[name].stopped)
            for name, generation in generations.items()
        ),
        remotes=tuple(_remote(door, name, remote) for name, remote in door.remotes.items()),
        listeners=_listeners(door, [generation.settings for generation in generations.values()]),
        program=archive.door_name(),
        certificate=digest_of(door.certificate) if door.certificate else "",
        authorities=_authorities(host, door),
        prompts_folder=str(host.layout.prompts),
    )


def _listeners(door: Door, servers: list[ServerSpec]) -> tuple[Listener, ...]:
    """List the ports. The door's own waits while a server, soon to move, still has it."""
    listeners = [Listener(server.listen, server.port) for server in servers if server.behind_door]
    if door.settings.port and all(server.port != door.settings.port for server in servers):
        listeners.append(Listener(door.settings.listen, door.settings.port, bool(door.certificate)))
    return tuple(listeners)


def _authorities(host: Host, door: Door) -> str:
    """The door's sandbox may hide a file of certificates that the login names."""
    file = host.setup.environment.get("SSL_CERT_FILE")
    if not file or not any(
        each.settings.url.startswith("https:") for each in door.remotes.values()
    ):
        return ""
    return read_text(file).encode("ascii", "ignore").decode()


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


def _local(host: Host, door: Door, name: str, generation: Generation, stopped: bool) -> Local:
    layout, settings = host.layout, generation.settings
    listing = door.listing(name)
    addresses = addresses_of(settings)
    listen, port = addresses.process if settings.behind_door else addresses.public
    # Whether it needs one or not, since the generation that bridges a switch may.
    keys = _keys_in(layout.keys / name)
    # Where its key file is gone, nobody is let in.
    digests = [digest_of(key) for key in keys] or ["none"]
    engine = engine_named(generation.build.engine)
    in_effect = flags.settings_of(settings, generation.arguments)
    slots = in_effect.parallel or USUAL_SLOTS[engine.name]
    names = (name, settings.alias, *listing.aliases, *listing.names)
    sampling = {key: getattr(in_effect, key) for key in SAMPLING}
    return Local(
        name=name,
        names=tuple(dict.fromkeys(filter(None, names))),
        kind=settings.kind,
        address=str(Address(reachable_address(listen), port)),
        own_port=addresses.public.port if settings.behind_door else None,
        accepted=tuple(map(Accepted, digests)) if generation.key_file else (),
        key=keys[0] if keys else "",
        stopped=stopped,
        sampled=listing.sampled,
        idle_unload=settings.idle_unload if settings.behind_door and not listing.pinned else None,
        unloaded_mark=str(layout.unloaded(service_of(name))),
        slots=slots,
        traits=traits_of(generation),
        speed=generation.best_known_speeds.get("generation"),
        keeps_logit_bias=engine.keeps_logit_bias,
        cuts_long_prompts=engine.cuts_long_prompts and SHIFTING.isdisjoint(generation.arguments),
        saving=prompts.saving_of(host, door, name, generation),
        has_its_own_slot_files=slot_files.are_the_owners(generation),
        presets=listing.names,
        sampling={key: value for key, value in sampling.items() if value is not None},
    )


def _remote(door: Door, name: str, remote: Remote) -> RemoteRoute:
    settings = remote.settings
    url = urlsplit(settings.url)
    usual_wait = 0 if settings.fallback else door.settings.wait
    return RemoteRoute(
        name=name,
        names=(name, *settings.aliases),
        origin=f"{url.scheme}://{url.netloc}",
        base=url.path.rstrip("/") or USUAL_BASE,
        model=settings.model or name,
        key=remote.key,
        wake=settings.wake,
        fallback=settings.fallback,
        wait=usual_wait if settings.wait is None else settings.wait,
        slots=settings.slots,
    )


def _keys_in(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]
