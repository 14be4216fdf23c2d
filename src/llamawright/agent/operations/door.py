"""Opening and closing the door, rotating its key, and what clients need to know of it."""

from dataclasses import replace

from ..door import process, routes
from ..door.certificate import read_certificate
from ..door.nginx import is_installed
from ..door.record import Door, has_door, load_door, sound_door, wanted_door
from ..errors import BadInput
from ..host import Host
from ..servers import access, transitions, workloads
from ..servers.state import (
    is_unloaded,
)
from ..spec.answers import DoorStatus
from ..spec.door_spec import DoorSecrets
from ..store import codec
from .changes import RotateKey
from .operation import Planned
from .queries import DoorKey


def pending(host: Host, secrets: DoorSecrets) -> list[Planned]:
    if host.spec.door is None:
        return [Planned("close the door")] if has_door(host.layout) else []
    door = sound_door(host.layout)
    wanted = _wanted(host, secrets)
    if door is None:
        return [Planned(f"open the door on port {wanted.settings.port}")]
    planned = [Planned(f"load `{name}`, which is pinned") for name in _pinned_and_unloaded(host)]
    if codec.dumps(replace(door, format=wanted.format)) != codec.dumps(
        wanted
    ):  # in which the servers' order counts
        planned.append(Planned("give the door its new settings"))
    elif not is_installed() or not process.is_up_to_date(host, door):
        planned.append(Planned("bring the door up"))
    return planned


def open_if_wanted(host: Host, secrets: DoorSecrets) -> None:
    if host.spec.door:
        host.reporter.progress("opening the door")
        process.adopt(host, _wanted(host, secrets))


def settle(host: Host) -> None:
    """Finish, once the servers are as the host file says."""
    generations = host.state.incumbents().values()
    if host.spec.door:
        for name in _pinned_and_unloaded(host):
            transitions.revive(host, name)
        process.publish(host)
    elif not any(generation.settings.behind_door for generation in generations):
        process.close(host)
    workloads.forget_other_samples(host)


def status_of(host: Host) -> DoorStatus | None:
    door = sound_door(host.layout)
    if door is None:
        return None
    known = routes.routes_of(host.layout, door, host.state)
    models = {name: server.kind for server in known.servers for name in server.names}
    models |= {name: "remote" for remote in known.remotes for name in remote.names}
    return DoorStatus(
        listen=door.settings.listen,
        port=door.settings.port,
        hostname=door.settings.hostname,
        tls=bool(door.certificate),
        healthy=process.is_up(host),
        models=models,
    )


def key(host: Host, asked: DoorKey) -> str | None:
    door = sound_door(host.layout)
    return door.key if door else None


def _wanted(host: Host, secrets: DoorSecrets) -> Door:
    assert host.spec.door
    certificate = read_certificate(host, host.spec.door.tls)
    needs_key = access.door_needs_key(host, secrets.remotes.values())
    return wanted_door(host.spec, secrets, needs_key, certificate, sound_door(host.layout))


def _pinned_and_unloaded(host: Host) -> list[str]:
    pinned = [name for name, settings in host.spec.servers.items() if settings.pinned]
    return [name for name in pinned if is_unloaded(host, name)]


def pending_rotate_key(host: Host, asked: RotateKey) -> list[Planned]:
    _door_with_a_generated_key(host)
    fate = f"works for {asked.overlap} s more" if asked.overlap else "stops working at once"
    return [Planned(f"give the door a new key; the old one {fate}")]


def apply_rotate_key(host: Host, asked: RotateKey) -> None:
    process.adopt(host, _door_with_a_generated_key(host).with_a_new_key(asked.overlap))


def _door_with_a_generated_key(host: Host) -> Door:
    door = load_door(host.layout)
    if door is None:
        raise BadInput(f"{host.spec.name} has no door.", "Add a `door` block, and run provision.")
    if door.has_given_keys:
        fix = "List the new one beside the old in `door.keys`, and later take the old one out."
        raise BadInput("The door's keys come from the host file.", fix)
    if not door.keys:
        raise BadInput("The door has no key.", "Set `door.api_key: true`, and run provision.")
    return door
