"""The host's files: listing, receiving, collecting, recovering and removing them."""

import sys
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import cast

from ..builds import sandbox
from ..builds.store import read_build
from ..door import process as door_process
from ..door.record import sound_door
from ..errors import Failure
from ..generations import garbage
from ..generations.candidate import NAME_FLAG, Wanted, from_host_file
from ..generations.garbage import unneeded_files
from ..host import Host
from ..jobs import lock
from ..measure.speed import SMALLEST
from ..models.store import is_ours, upload_target
from ..notify import metrics
from ..servers import handover, predecessors, transitions
from ..servers.access import as_wanted, inherit_key, key_file
from ..servers.migration import remove_idle_proxies
from ..servers.recovery import needs_recovery
from ..spec import EngineName, FilePart
from ..spec.addresses import addresses_of
from ..spec.answers import Inventory, KeptGeneration, Stored
from ..store import history, slot_files, stored
from ..store.applied import load_setup
from ..store.history import Run
from ..store.layout import SYSTEM_FOLDER
from ..store.programs import argv_of, binary, features_lost, service_of
from ..store.state import Build, Generation, Server, is_set_up
from ..system import accounts
from ..system.clock import wait_until
from ..system.download import partial_of
from ..system.files import (
    CHUNK,
    read_text,
    remove,
    require_space,
    size_of,
    size_text,
    unfinished_versions,
)
from ..system.processes import command_line_of
from ..watch.process import end_watch
from .changes import CollectGarbage, Destroy, Recover
from .operation import Planned
from .queries import BytesReceived, Receive, TakeStock

SECONDS_FOR_A_JOB_TO_TIDY_UP = 10


def inventory(host: Host, asked: TakeStock) -> Inventory:
    builds = _builds(host)
    sizes = {Path(build.path).name: build.size for build in builds}
    return Inventory(
        generations=_generations(host, sizes),
        models=_models(host),
        builds=builds,
        size=size_of(host.layout.root),
        freeable=sum(map(size_of, unneeded_files(host, thorough=True))),
    )


def _generations(host: Host, build_sizes: dict[str, int]) -> list[KeptGeneration]:
    kept = []
    for name, server in host.state.servers.items():
        holders = [record.generation for record in server.records.values()]
        for number in dict.fromkeys([server.current or "", *server.previous, *holders]):
            generation = host.state.generations.get(number)
            if generation is None:
                continue
            earlier = number in server.previous
            models = sum(model.size for model in generation.files)
            entry = KeptGeneration(
                generation=number,
                server=name,
                role="serving" if number == server.current else "rollback" if earlier else "record",
                build=generation.build.title,
                model=generation.model.name,
                size=build_sizes.get(generation.build.id, 0) + models,
                speeds=generation.best_known_speeds,
            )
            kept.append(entry)
    return kept


def _models(host: Host) -> list[Stored]:
    generations = host.state.generations.values()
    models = [*host.state.models.values(), *(each for one in generations for each in one.files)]
    stored = {}
    for model in models:
        users = [one for one in generations if model.path in (each.path for each in one.files)]
        path = Path(model.mounts.get(model.path, model.path))
        is_in_the_store = path.is_relative_to(host.layout.models) and is_ours(path.parent)
        if path.exists():
            stored[path] = Stored(model.name, str(path), model.size, _ids(users), is_in_the_store)
    return list(stored.values())


def _builds(host: Host) -> list[Stored]:
    stored = []
    for folder in sorted(host.layout.builds.glob("[!.]*")):
        build = read_build(host, folder.name)
        users = [one for one in host.state.generations.values() if one.build.id == folder.name]
        name = build.title if build else folder.name
        stored.append(Stored(name, str(folder), size_of(folder), _ids(users)))
    return stored


def _ids(generations: list[Generation]) -> tuple[str, ...]:
    return tuple(generation.id for generation in generations)


def received(host: Host, asked: BytesReceived) -> int:
    """Count the bytes that have arrived, so that an upload can resume."""
    arrived = size_of(_partial(host, asked.part))
    require_space(host.layout.downloads, asked.part.size - arrived, asked.part.name)
    return arrived


def receive(host: Host, asked: Receive) -> None:
    with _partial(host, asked.part).open("ab") as file:
        while True:
            to_come = asked.part.size - file.tell()
            chunk = sys.stdin.buffer.read(min(CHUNK, to_come))
            if not chunk:
                return
            file.write(chunk)


def _partial(host: Host, part: FilePart) -> Path:
    return partial_of(upload_target(host, part))


def pending_gc(host: Host, asked: CollectGarbage) -> list[Planned]:
    unneeded = garbage.unneeded_files(host, thorough=True)
    return [Planned(f"remove {path} ({size_text(size_of(path))})") for path in unneeded]


def apply_gc(host: Host, asked: CollectGarbage) -> None:
    garbage.collect(host, thorough=True)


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
        _take_as_the_incumbent(_as_last_applied(wanted), build)
    except Failure:  # the host file may have been changed to get round that
        _take_as_the_incumbent(wanted, build)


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


def _take_as_the_incumbent(wanted: Wanted, build: Build) -> None:
    """Describe what should be running. If something else is, provision puts it to the gate."""
    host = wanted.host
    state = host.state
    if build.engine != wanted.recipe.engine.name:  # tuning had chosen the other
        engine = replace(wanted.engine.with_the_other_source(), name=cast(EngineName, build.engine))
        wanted = replace(wanted, engine=engine)
    pid = host.supervisor.pid(service_of(wanted.name))
    if pid and NAME_FLAG not in command_line_of(pid):
        wanted = replace(wanted, is_known_by_its_path=True)
    generation = wanted.assemble(build, wanted.models(build))
    if pid is None or argv_of(host.layout, generation) != slot_files.without_our_flags(
        host.layout, command_line_of(pid)
    ):
        generation.key = ""
    generation.workload = SMALLEST
    state.generations_made += 1
    state.generations[generation.id] = generation
    state.servers[wanted.name] = Server(
        current=generation.id,
        stopped=host.supervisor.is_held(service_of(wanted.name)),
        refreshed_at=build.built_at,
    )


def pending_destroy(host: Host, asked: Destroy) -> list[Planned]:
    if not is_set_up(host.layout):
        return []
    names = host.spec.servers if host.lost_state else host.state.incumbents()
    planned = [Planned(f"stop and remove the server `{name}`") for name in names]
    for _ in predecessors.taken_over(host):
        planned.append(Planned("bring back the server of your own that was taken over"))
    ours = "the units, builds, downloaded models, keys and history"
    planned.append(Planned(f"remove {ours} in {host.layout.root}"))
    return planned


def apply_destroy(host: Host, asked: Destroy) -> None:
    layout = host.layout
    lock.cancel(layout)
    wait_until(lambda: not any(layout.jobs.glob("*.pyz")), SECONDS_FOR_A_JOB_TO_TIDY_UP)
    with lock.locked(layout, job="", subject=asked.subject):  # there is nothing to recover for
        remove_idle_proxies(host)
        remove(layout.agent)  # so that nothing starts the watch again
        end_watch(layout)
        transitions.remove_all(host)
        for name in predecessors.taken_over(host):
            handover.bring_back_predecessor(host, name)
        sandbox.leave(host)
        _remove_files(host)
    _remove_empty_folders(host)
    is_the_last = not SYSTEM_FOLDER.exists() and not host.supervisor.has_neighbours()
    if host.setup.scope == "system" and is_the_last:
        for name in (*accounts.ACCOUNTS, accounts.DOOR_ACCOUNT):
            accounts.delete_if_ours(name)


def _remove_files(host: Host) -> None:
    layout = host.layout
    # People keep models of their own in a folder of that name.
    models = [path for path in layout.models.glob("*") if is_ours(path)]
    folders = [folder for folder in layout.folders() if folder != layout.models]
    files = [layout.agent, layout.history, *metrics.files(host)]
    for path in (*files, layout.state, stored.twin_of(layout.state)):
        files += unfinished_versions(path)
    for path in (*models, *files, *folders):
        remove(path)
    stored.remove(layout.state)  # last, so that a destroy which is cut short can be run again


def _remove_empty_folders(host: Host) -> None:
    folders = [host.layout.models, host.layout.root]
    if host.layout.root.parent == SYSTEM_FOLDER:
        folders.append(SYSTEM_FOLDER)
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
