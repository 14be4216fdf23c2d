"""Starting afresh where the state and its copy are both lost. No server is stopped for that."""

from dataclasses import replace
from itertools import pairwise
from typing import cast

from ..builds.store import read_build
from ..door.record import has_door
from ..errors import Failure
from ..generations.candidate import NAME_FLAG, Wanted, from_host_file
from ..host import Host
from ..measure.speed import SMALLEST
from ..servers import transitions
from ..servers.recovery import needs_recovery
from ..servers.renaming import inherit_key
from ..spec import EngineName
from ..spec.addresses import addresses_of
from ..store import history, stored
from ..store.applied import load_setup
from ..store.history import Run
from ..store.programs import argv_of, features_lost, slot_of
from ..store.state import Build, Server
from ..system.processes import command_line_of
from .changes import Recover
from .operation import Planned


def pending(host: Host, asked: Recover) -> list[Planned]:
    if host.lost_state:
        text = "start afresh, keeping builds, models, keys and history, but no earlier generation"
        return [Planned(text, stops_server=True)]
    if needs_recovery(host):
        return [Planned("restore what is damaged or half done")]
    return []


def apply(host: Host, asked: Recover) -> None:
    if not host.lost_state:
        return  # taking the lock has done it
    runs = history.read(host.layout.history)
    host.claim()
    numbers = [outcome.generation or "" for run in runs for outcome in run.outcomes]
    host.state.generations_made = max(map(int, filter(str.isdigit, numbers)), default=0)
    for wanted in from_host_file(host):
        _find_again(wanted, runs)
    for file in (host.layout.state, stored.twin_of(host.layout.state)):
        stored.set_aside(file)
    host.lost_state = None  # only now, so that a kill leaves the state lost and not half made
    host.save()


def _find_again(in_the_file: Wanted, runs: list[Run]) -> None:
    host = in_the_file.host
    wanted = replace(in_the_file, name=_name_in_service(in_the_file, runs))
    build = _last_in_service(wanted, runs)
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
    served = [each.server for run in reversed(runs) for each in run.outcomes if each.build]
    others = {*host.spec.servers, *host.state.servers} - {wanted.name}
    names = [name for name in dict.fromkeys([*served, wanted.name]) if name not in others]
    port = ("--port", str(addresses_of(wanted.settings).process.port))
    for name in names:
        pid = host.supervisor.pid(slot_of(name))
        if pid and port in pairwise(command_line_of(pid)):
            return name
    return wanted.name if others else names[0]


def _as_last_applied(wanted: Wanted) -> Wanted:
    """Leave out later edits to the host file, which no gate has seen."""
    applied = load_setup(wanted.host.layout).spec.servers.get(wanted.name)
    settings = (applied or wanted.settings).of_a_generation()
    return replace(wanted, settings=replace(settings, behind_door=has_door(wanted.host.layout)))


def _last_in_service(wanted: Wanted, runs: list[Run]) -> Build | None:
    """Find the build that the history last shows the server running or, failing that, any."""
    host = wanted.host
    found = [read_build(host, folder.name) for folder in host.layout.builds.glob("[!.]*")]
    builds = sorted(filter(None, found), key=lambda build: build.built_at, reverse=True)
    builds = [build for build in builds if not features_lost(build)]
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
    pid = host.supervisor.pid(slot_of(wanted.name))
    if pid and NAME_FLAG not in command_line_of(pid):
        wanted = replace(wanted, is_known_by_its_path=True)
    generation = wanted.assemble(build, wanted.models(build))
    if pid is None or argv_of(host.layout, generation) != list(command_line_of(pid)):
        generation.key = ""
    generation.workload = SMALLEST
    state.generations_made += 1
    state.generations[generation.id] = generation
    state.servers[wanted.name] = Server(
        current=generation.id,
        stopped=host.supervisor.is_held(slot_of(wanted.name)),
        refreshed_at=build.built_at,
    )
