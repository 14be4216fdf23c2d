"""Opening and closing the door, rotating its key, and what clients need to know of it."""

from dataclasses import replace
from functools import partial

from ..door import process, routes, usage
from ..door.certificate import read_certificate
from ..door.folder import Folder
from ..door.record import Door, Key, has_door, key_changes, load_door, sound_door, wanted_door
from ..door.table import Local, Route, names_open_to, shared_by
from ..door.usage import Usage
from ..errors import BadInput
from ..generations.runs import record_key_changes
from ..host import Host
from ..models.traits import traits_of
from ..servers import access, loader, predecessors, takeover, transitions, workloads
from ..servers.recovery import recover
from ..servers.state import (
    is_unloaded,
)
from ..spec.answers import DoorStatus, NamedKey, OfferedModel
from ..spec.door_spec import DoorSecrets
from ..store import codec
from ..system.clock import span_text
from .changes import RotateKey
from .choosing import chosen_server
from .operation import Planned, texts_of
from .queries import CountUsage, DoorKey, ListModels

REMOTE = OfferedModel("remote")
ADD_A_DOOR = "Add a `door` block, and run `llamawright provision`."


def pending(host: Host, secrets: DoorSecrets) -> list[Planned]:
    if host.spec.door_in_effect is None:
        return [Planned("close the door")] if has_door(host.layout) else []
    door = sound_door(host.layout)
    wanted = _wanted(host, secrets)
    if door is None:
        port = wanted.settings.port
        return [
            Planned(f"open the door on port {port}" if port else "open a door, for `idle_unload`")
        ]
    changes = [f"load `{name}`, which is pinned" for name in _pinned_and_unloaded(host)]
    changes += key_changes(door.keys, wanted.keys)
    but_for_its_keys = replace(
        wanted, keys=door.keys, has_given_keys=door.has_given_keys, format=door.format
    )
    if codec.dumps(door) != codec.dumps(but_for_its_keys):  # in which the servers' order counts
        changes.append("give the door its new settings")
    elif not changes and door.keys != wanted.keys:
        changes.append("give the door's keys their names")
    elif not process.is_up(host):
        changes.append("bring the door up")
    return list(map(Planned, changes))


def open_if_wanted(host: Host, secrets: DoorSecrets) -> list[str]:
    """Returns what became of its keys, for the history."""
    if not host.spec.door_in_effect:
        return []
    host.reporter.progress("opening the door")
    earlier = sound_door(host.layout)
    wanted = _wanted(host, secrets)
    process.adopt(host, replace(wanted, settings=takeover.door_for_now(host, wanted.settings)))
    return key_changes(earlier.keys, wanted.keys) if earlier else []


def settle(host: Host) -> None:
    """Finish, once the servers are as the host file says."""
    generations = host.state.incumbents().values()
    if host.spec.door_in_effect:
        for name in _pinned_and_unloaded(host):
            transitions.revive(host, name)
        process.publish(host)
        loader.unload_the_surplus(host)
    elif not any(generation.settings.behind_door for generation in generations):
        process.close(host)
    if predecessors.OF_THE_DOOR in predecessors.owed(host):  # the door has left Ollama's port
        recover(host)
    workloads.forget_other_samples(host)


def status_of(host: Host) -> DoorStatus | None:
    door = sound_door(host.layout)
    if door is None or not door.settings.port:
        return None
    return DoorStatus(
        listen=door.settings.listen,
        port=door.settings.port,
        hostname=door.settings.hostname,
        tls=bool(door.certificate),
        healthy=process.is_up(host),
        models=_models_of(host, door),
        wait=door.settings.wait,
    )


def key(host: Host, asked: DoorKey) -> NamedKey | None:
    door = sound_door(host.layout)
    if door is None or (not door.keys and not asked.name):
        return None
    found = _key_named(door, asked.name)
    return NamedKey(found.name, found.value, _models_of(host, door, found.models))


def models(host: Host, asked: ListModels) -> dict[str, OfferedModel]:
    door = sound_door(host.layout)
    if door and asked.server is None:
        return _offered(host, door, _key_named(door, asked.key).models if door.keys else ())
    name = chosen_server(host, asked.server)
    generation = host.state.incumbents()[name]
    settings = generation.settings
    return {settings.alias or name: OfferedModel(settings.kind, traits_of(generation))}


def usage_of(host: Host, asked: CountUsage) -> Usage:
    if not has_door(host.layout):
        raise BadInput(f"{host.spec.name} has no door, which is what counts requests.", ADD_A_DOOR)
    read = partial(usage.read, Folder.of(host.layout).own, asked.days, asked.last)
    return process.in_its_own_folder(host, Usage, read) or Usage()


def _key_named(door: Door, name: str | None) -> Key:
    if found := door.key_named(name):
        return found
    if not door.keys:
        raise BadInput(
            "The door has no key.", "Set `door.api_key: true`, and run `llamawright provision`."
        )
    names = ", ".join(dict.fromkeys(key.name for key in door.keys))
    raise BadInput(
        f"The door has no key `{name}`.", f"Choose from {names}, or run `llamawright provision`."
    )


def _wanted(host: Host, secrets: DoorSecrets) -> Door:
    assert host.spec.door_in_effect
    certificate = read_certificate(host, host.spec.door_in_effect.tls)
    needs_key = access.door_needs_key(host, secrets.remotes.values())
    return wanted_door(host.spec, secrets, needs_key, certificate, sound_door(host.layout))


def _pinned_and_unloaded(host: Host) -> list[str]:
    pinned = [name for name, settings in host.spec.servers.items() if settings.pinned]
    return [name for name in pinned if is_unloaded(host, name)]


def pending_rotate_key(host: Host, asked: RotateKey) -> list[Planned]:
    _, old = _generated_key(host, asked.key)
    fate = (
        f"works for {span_text(asked.overlap)} more" if asked.overlap else "stops working at once"
    )
    return [Planned(f"renew the door's key `{old.name}`; the old one {fate}")]


def apply_rotate_key(host: Host, asked: RotateKey) -> None:
    door, old = _generated_key(host, asked.key)
    changes = texts_of(pending_rotate_key(host, asked))
    process.adopt(host, door.with_a_new_key(old, asked.overlap))
    record_key_changes(host, changes)


def _generated_key(host: Host, name: str | None) -> tuple[Door, Key]:
    door = load_door(host.layout)
    if door is None:
        raise BadInput(f"{host.spec.name} has no door.", ADD_A_DOOR)
    found = _key_named(door, name)
    if not door.is_generated(found):
        fix = "List the new one beside the old in `door.keys`, and later take the old one out."
        raise BadInput(f"The door's key `{found.name}` comes from the host file.", fix)
    return door, found


def _models_of(host: Host, door: Door, allowed: tuple[str, ...] = ()) -> dict[str, str]:
    return {name: model.kind for name, model in _offered(host, door, allowed).items()}


def _offered(host: Host, door: Door, allowed: tuple[str, ...]) -> dict[str, OfferedModel]:
    backends: dict[str, list[Route]] = {}
    for route in routes.routes_of(host, door, host.state).open_to(allowed):
        for name in names_open_to(allowed, route):
            backends.setdefault(name, []).append(route)
    offered = {}
    first_names: dict[tuple[str, ...], str] = {}  # by the backends, of names with no preset
    for name, shared in backends.items():
        servers = [route for route in shared if isinstance(route, Local)]
        first = name
        if not any(name in server.presets for server in servers):
            first = first_names.setdefault(tuple(route.name for route in shared), name)
        model = OfferedModel(servers[0].kind, shared_by(servers)) if servers else REMOTE
        offered[name] = model if first == name else replace(model, same_as=first)
    return offered
