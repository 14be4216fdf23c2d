"""The keys that the host file names or asks for. They apply whatever became of the rest."""

from dataclasses import replace

from ..door import process
from ..door.record import Door, key_changes, keys_for, sound_door
from ..errors import Failure
from ..generations.runs import record_key_changes
from ..host import Consent, Host
from ..servers import access, activity, transitions
from ..servers.state import state_of
from ..system.files import read_text
from .changes import ChangeKeys
from .operation import Planned


def pending_keys(host: Host, asked: ChangeKeys) -> list[Planned]:
    _, changes = _door_with_new_keys(host, asked)
    changes += [
        f"give `{name}` its new key (restarts the server)" for name in _outdated(host, asked)
    ]
    return list(map(Planned, changes))


def apply_keys(host: Host, asked: ChangeKeys) -> None:
    door, changes = _door_with_new_keys(host, asked)
    if door and changes:
        process.adopt(host, door)
        record_key_changes(host, changes)
    failures = []
    for name, key in _outdated(host, asked).items():
        try:
            _change(host, name, key)
        except Failure as failure:  # the others still get theirs
            failures.append(failure.cause)
    if failures:
        raise Failure("\n".join(failures), "Its key is not changed. Mend that, and run this again.")


def _change(host: Host, name: str, key: str | None) -> None:
    """The engine reads its keys once. Stopped first, it cannot go on with one that is gone."""
    if not state_of(host, name).runs:
        _store(host, name, key)
        return
    with (
        transitions.ready_to_stop(host, name, Consent(cut_requests=True), activity.BRIEF),
        transitions.paused(host, name),
    ):
        _store(host, name, key)


def _store(host: Host, name: str, key: str | None) -> None:
    if key:
        access.write_keys(host, access.key_file(host, name), [key])
    if not host.state.incumbents()[name].key_file:
        access.lock(host, name)
        host.save()
    process.publish(host)


def _outdated(host: Host, asked: ChangeKeys) -> dict[str, str | None]:
    """Return the key that each such server is to have, or None where it is to be generated."""
    outdated = {}
    for in_the_file, settings in host.spec.servers.items():
        name = access.known_as(host, in_the_file, settings)
        incumbent = host.state.incumbent(name)
        if incumbent is None or not settings.api_key:
            continue
        key = asked.keys.get(in_the_file)
        file = incumbent.key_file
        if file is None or (key and read_text(file).splitlines() != [key]):
            outdated[name] = key
    return outdated


def _door_with_new_keys(host: Host, asked: ChangeKeys) -> tuple[Door | None, list[str]]:
    """Only a provision that succeeds takes a door's last key away."""
    door = sound_door(host.layout)
    if door is None or host.spec.door is None:
        return None, []
    keys = keys_for(access.door_needs_key(host, asked.door.remotes.values()), asked.door, door)
    changes = key_changes(door.keys, keys) if keys else []
    return replace(door, keys=keys, has_given_keys=False), changes
