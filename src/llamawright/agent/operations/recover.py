"""Starting afresh where both copies of the state are lost."""

from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any, cast

from ..builds.store import read_build
from ..door import process as door_process
from ..door.record import sound_door
from ..errors import Failure
from ..generations.candidate import FILE_FLAGS, NAME_FLAG, Wanted, from_host_file
from ..host import Host
from ..measure.speed import SMALLEST
from ..servers import access, transitions
from ..servers.access import as_wanted, inherit_key, key_file
from ..servers.recovery import needs_recovery
from ..spec import ROLES, EngineName, ModelSource
from ..spec.addresses import addresses_of
from ..store import history, slot_files, stored
from ..store.applied import load_setup
from ..store.history import Run
from ..store.programs import argv_of, binary, features_lost, service_of
from ..store.state import KEY_FLAG, Build, Generation, Server
from ..system.files import (
    read_text,
)
from ..system.processes import command_line_of
from .changes import Recover
from .operation import Planned


def pending_recover(host: Host, asked: Recover) -> list[Planned]:
    if host.lost_state:
        text = (
            "start afresh, keeping builds, models, keys and history, but no earlier version of a "
            "server"
        )
        return [Planned(text, stops_server=True)]
    if needs_recovery(host):
        return [Planned("restore what is damaged or half done")]
    return []


def apply_recover(host: Host, asked: Recover) -> None:
    if not host.lost_state:
        return  # taking the lock has done it
    runs = history.read(host.layout.history)
    host.claim()
    numbers = [outcome.generation or "" for run in runs for outcome in run.outcomes]
    host.state.generations_made = max(map(int, filter(str.isdigit, numbers)), default=0)
    for wanted in from_host_file(host):
        _find_again(wanted, runs)
    ports = {generation.settings.port for generation in host.state.incumbents().values()}
    ports |= {settings.port for settings in host.spec.servers.values()}
    for wanted in from_host_file(host.as_applied()):  # only provision may remove one that has left
        is_found = wanted.name in {*host.spec.servers, *host.state.servers}
        if not is_found and wanted.settings.port not in ports:
            _find_again(wanted, runs)
    for file in (host.layout.state, stored.twin_of(host.layout.state)):
        stored.set_aside(file)
    host.lost_state = None  # only now, so that a kill leaves the state lost and not half made
    host.save()
    door_process.follow(host)


def _find_again(in_the_file: Wanted, runs: list[Run]) -> None:
    host = in_the_file.host
    wanted = replace(in_the_file, name=_name_in_service(in_the_file, runs))
    has_served = wanted.name in {*host.as_applied().spec.servers, *_names_in(runs)}
    build = _last_in_service(wanted, runs) if has_served else None
    if build is None:  # so provision makes it anew, under the name in the file
        inherit_key(host, in_the_file.name, wanted.name)
        transitions.release(host, wanted.name)
        return
    try:
        _take_as_the_incumbent(_as_last_applied(wanted), wanted, build)
    except Failure:  # the host file may have been changed to get round that
        _take_as_the_incumbent(wanted, wanted, build)


def _name_in_service(wanted: Wanted, runs: list[Run]) -> str:
    """Return the name that has the unit and the key, which the host file may have changed since."""
    host = wanted.host
    others = {*host.spec.servers, *host.state.servers} - {wanted.name}
    names = [name for name in dict.fromkeys([*_names_in(runs), wanted.name]) if name not in others]
    port = ("--port", str(addresses_of(wanted.settings).process.port))
    for name in names:
        pid = host.supervisor.pid(service_of(name))
        if pid and port in pairwise(command_line_of(pid)):
            return name
    applied = host.as_applied().spec.servers
    if wanted.name in applied and wanted.name not in _names_in(runs):  # renamed while stopped
        return next((name for name in names if name not in applied), wanted.name)
    on_its_port = [name for name, each in applied.items() if each.port == wanted.settings.port]
    return next(name for name in names if name in (wanted.name, *on_its_port))


def _names_in(runs: list[Run]) -> list[str]:
    """List the servers that have served, the latest first."""
    return [each.server for run in reversed(runs) for each in run.outcomes if each.build]


def _as_last_applied(wanted: Wanted) -> Wanted:
    """Leave out later edits to the host file, which no gate has seen."""
    host = wanted.host
    applied = load_setup(host.layout).spec.servers.get(wanted.name)
    settings = (applied or wanted.settings).of_a_generation()
    wants_a_key = wanted.settings.api_key or as_wanted(host, wanted.name, settings).api_key
    if wants_a_key and read_text(key_file(host, wanted.name)).strip():
        settings = replace(settings, api_key=True)  # it was inherited, or a failed run added it
    door = sound_door(host.layout)
    return replace(
        wanted,
        settings=settings.placed_by(door.settings if door else None),
        engine=host.as_applied().engine_of(wanted.name) if applied else wanted.engine,
    )


def _last_in_service(wanted: Wanted, runs: list[Run]) -> Build | None:
    """Find the build that the server runs, or the history last shows it running, or else any."""
    host = wanted.host
    found = [read_build(host, folder.name) for folder in host.layout.builds.glob("[!.]*")]
    builds = sorted(filter(None, found), key=lambda build: build.built_at, reverse=True)
    builds = [build for build in builds if not features_lost(build)]
    pid = host.supervisor.pid(service_of(wanted.name))
    for build in builds:  # those of one commit have one title, whatever their options
        if pid and str(binary(host.layout, build)) in command_line_of(pid):
            return build
    for run in reversed(runs):
        for outcome in reversed(run.outcomes):
            served = [build for build in builds if build.title == outcome.build]
            if served and (outcome.server == wanted.name or len(host.spec.servers) == 1):
                return served[0]
    return builds[0] if builds else None


def _take_as_the_incumbent(wanted: Wanted, in_the_file: Wanted, build: Build) -> None:
    """Describe what runs or, with no process, what should. Unless those agree, the gate follows."""
    host = wanted.host
    state = host.state
    if build.engine != wanted.recipe.engine.name:  # tuning had chosen the other
        engine = replace(wanted.engine.with_the_other_source(), name=cast(EngineName, build.engine))
        wanted = replace(wanted, engine=engine)
    pid = host.supervisor.pid(service_of(wanted.name))
    running = slot_files.without_our_flags(host.layout, command_line_of(pid)) if pid else []
    if pid and NAME_FLAG not in running:
        wanted = replace(wanted, is_known_by_its_path=True)
    generation = wanted.assemble(build, wanted.models(build))
    if argv_of(host.layout, generation) != running:
        if running[:1] == [str(binary(host.layout, build))]:
            with suppress(Failure):  # its files are gone, or only its sandbox has them
                generation = _as_it_runs(generation, wanted, in_the_file, running)
        generation.key = ""
    generation.workload = SMALLEST
    state.generations_made += 1
    state.generations[generation.id] = generation
    state.servers[wanted.name] = Server(
        current=generation.id,
        stopped=host.supervisor.is_held(service_of(wanted.name)),
        refreshed_at=build.built_at,
    )


def _as_it_runs(
    stored: Generation, wanted: Wanted, in_the_file: Wanted, argv: list[str]
) -> Generation:
    """A rollback, or a provision that half failed, leaves a server unlike the stored settings."""
    _, _, listen, _, port, *arguments = argv
    values, expected = dict(pairwise(arguments)), dict(pairwise(stored.arguments))
    changed: dict[str, Any] = {}
    for role in ROLES:
        path, model = values.get(FILE_FLAGS[role]), stored.models_by_role.get(role)
        if path not in (model and model.path, expected.get(FILE_FLAGS[role])):
            changed[role] = (ModelSource(source=path),) if path else ()
    address = (listen, int(port))
    if addresses_of(stored.settings).process != address:
        if addresses_of(in_the_file.settings).process == address:
            changed |= {name: getattr(in_the_file.settings, name) for name in access.ADDRESS}
        elif not stored.settings.behind_door:
            changed |= {"listen": listen, "port": int(port)}
    if KEY_FLAG in arguments and not stored.key_file:
        changed["api_key"] = True
    wanted = replace(wanted, settings=replace(wanted.settings, **changed))
    generation = wanted.assemble(stored.build, wanted.models(stored.build))
    if KEY_FLAG not in arguments and generation.key_file:  # no restart may drop a key
        arguments += [KEY_FLAG, str(generation.key_file)]
    generation.arguments = tuple(arguments)
    return generation
