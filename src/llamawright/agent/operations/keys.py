"""The keys that the host file names or asks for. They apply whatever became of the rest."""

from contextlib import nullcontext

from ..door import process
from ..host import Host
from ..servers import activity, state, transitions
from ..servers.access import ensure_key, write_keys
from ..system.files import read_text
from .operation import Planned


def pending(host: Host, keys: dict[str, str]) -> list[Planned]:
    changes = [f"give `{name}` its new key (restarts the server)" for name in _outdated(host, keys)]
    return list(map(Planned, changes))


def give_to_new_servers(host: Host, keys: dict[str, str]) -> None:
    for name, key in keys.items():
        ensure_key(host, name, key)


def replace_outdated(host: Host, keys: dict[str, str]) -> None:
    for name in _outdated(host, keys):
        if state.is_running(host, name):
            _replace_in_service(host, name, keys[name])
        else:
            _store(host, name, keys[name])


def _replace_in_service(host: Host, name: str, key: str) -> None:
    """The engine reads its keys once. Stopped first, it cannot go on with one that is gone."""
    transitions.require_a_way_back(host, name, "Mend that, and run this again.")
    waits = host.state.incumbents()[name].settings.behind_door
    with activity.emptied(host, name, activity.BRIEF) if waits else nullcontext():
        transitions.pause(host, [name])
        try:
            _store(host, name, key)
        finally:
            transitions.revive(host, name)


def _store(host: Host, name: str, key: str) -> None:
    write_keys(host, host.layout.keys / name, [key])
    if host.spec.door:
        process.publish(host)


def _outdated(host: Host, keys: dict[str, str]) -> list[str]:
    outdated = []
    for name, generation in host.state.incumbents().items():
        file = generation.key_file
        if name in keys and file and read_text(file).splitlines() != [keys[name]]:
            outdated.append(name)
    return outdated
