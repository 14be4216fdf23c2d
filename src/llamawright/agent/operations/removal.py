"""Removing one server, with the files of ours that nothing else needs."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from ..door import process as door_process
from ..door.record import sound_door
from ..generations import garbage
from ..generations.runs import record_removal
from ..host import Host
from ..models import on_host
from ..models.reference import kind_of
from ..models.store import is_ours
from ..notify import metrics
from ..servers.access import known_as
from ..servers.switch import retire
from ..spec import ROLES
from ..store import applied
from ..store.state import is_set_up
from ..system.files import size_of, size_text
from . import door
from .changes import RemoveServer
from .operation import Planned


def pending_remove_server(host: Host, asked: RemoveServer) -> list[Planned]:
    name = _name_on_the_host(host, asked)
    state = host.state
    if not is_set_up(host.layout) or name not in {*state.servers, *state.removed, *state.asked}:
        return []
    theirs = _owners_files(host, name)
    for path in theirs:
        if path.exists():
            host.reporter.note(f"{path} is a file of yours, so it stays")
        else:  # as when a model was brought over from an Ollama that has been removed since
            host.reporter.warn(f"{path} is gone, so any copy that is deleted now may be the last.")
    afterwards = _without_its_settings(host, name)
    afterwards.state = deepcopy(state)
    _forget(afterwards, host, asked, name, theirs)
    planned = [Planned(f"stop and remove the server `{name}`")] if name in state.servers else []
    for path in garbage.unneeded_files(afterwards, thorough=False):
        planned.append(Planned(f"delete {_title_of(host, path)} ({size_text(size_of(path))})"))
    return planned or [Planned(f"forget the server `{name}`")]


def apply_remove_server(host: Host, asked: RemoveServer) -> None:
    """Nothing else that the host file says comes into force."""
    name = _name_on_the_host(host, asked)
    theirs = _owners_files(host, name)
    afterwards = _without_its_settings(host, name)
    if name in applied.setup_or_defaults(host.layout).spec.servers:
        applied.put_in_force(host.layout, afterwards.setup)  # first, so no timer brings it back
    if name in host.state.servers:
        retire(afterwards, [name])
    _forget(afterwards, host, asked, name, theirs)
    garbage.collect(afterwards, thorough=False)
    record_removal(afterwards, name)
    if (opened := sound_door(host.layout)) and name in opened.servers:
        staying = {other: each for other, each in opened.servers.items() if other != name}
        door_process.adopt(afterwards, replace(opened, servers=staying))
        door.settle(afterwards)
    metrics.publish(afterwards)


def _name_on_the_host(host: Host, asked: RemoveServer) -> str:
    """The host file may have renamed it since the last provision."""
    settings = host.spec.servers.get(asked.server)
    return known_as(host, asked.server, settings) if settings else asked.server


def _without_its_settings(with_the_file: Host, name: str) -> Host:
    host = with_the_file.as_applied()
    staying = {other: each for other, each in host.spec.servers.items() if other != name}
    host.spec = replace(host.spec, servers=staying)
    host.setup = replace(host.setup, spec=host.spec)
    return host


def _forget(
    afterwards: Host, with_the_file: Host, asked: RemoveServer, name: str, theirs: list[Path]
) -> None:
    """Take the server out of the state of `afterwards`. The caller saves it."""
    state = afterwards.state
    last = state.last_served(name)
    state.servers.pop(name, None)
    state.removed.pop(name, None)
    folders = {folder for path in theirs for folder in path.resolve().parents}
    if last and any(map(is_ours, folders)):  # which would go with its last generation
        state.removed[name] = last.id
    state.asked.pop(name, None)
    state.asked.pop(asked.server, None)
    for other, settings in with_the_file.spec.servers.items():
        awaits_provision = settings != afterwards.spec.servers.get(other)
        if awaits_provision and other != asked.server:
            garbage.spare(afterwards, other, settings)


def _owners_files(host: Host, name: str) -> list[Path]:
    last = host.state.last_served(name)
    sources = [source for role in ROLES for source in last.settings.sources(role)] if last else []
    paths = [
        path
        for source in sources
        if kind_of(source.source) == "path"
        for path in on_host.paths_of(host, source)
    ]
    return list(dict.fromkeys(paths))


def _title_of(host: Host, path: Path) -> str:
    """Name a model by its files, since its folder's name says nothing."""
    if path.parent == host.layout.builds:
        return f"the build {path}"
    files = sorted(path.glob("*.gguf")) if path.parent == host.layout.models else []
    return ", ".join(map(str, files)) or str(path)
