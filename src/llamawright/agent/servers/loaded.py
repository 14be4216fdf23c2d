"""The servers behind a door that take memory now, for `sizing.loading` to choose among."""

import json

from ..door import traffic
from ..door.folder import Folder
from ..door.record import Door, sound_door
from ..engines import flags
from ..host import Host
from ..jobs.lock import holder_of
from ..sizing import room
from ..sizing.loading import LoadedServer, Plan, _fit
from ..store import codec
from ..store.programs import TrialOrder, service_of
from ..store.state import Generation
from ..store.stored import MISSHAPEN
from ..system import locks
from ..system.files import read_text
from . import needs, serving
from .state import is_unloaded


def plan_for(host: Host, newcomer: Generation) -> Plan:
    """Choose the idle before the busy, and of those the least recently used."""
    door = sound_door(host.layout)
    if door is None:
        return Plan()
    everyone = _residents(host, door)
    port = newcomer.settings.port
    others = [loaded_server for loaded_server in everyone if loaded_server.port != port]
    if not others:
        return Plan()
    arrival = _arrival(host, door, newcomer)

    def fits_beside(neighbours: list[LoadedServer]) -> bool:
        return _fit(host, door, [*neighbours, arrival])

    for_good = [other for other in others if other.is_pinned or other.must_stay]
    staying = [other for other in others if other in for_good or other.is_lent]
    waits_for_a_job = fits_beside(for_good) and not fits_beside(staying)
    movable = [other for other in others if other not in staying]
    unload = []
    for other in sorted(movable, key=lambda other: _worth(host, other), reverse=True):
        if fits_beside([*staying, other]):
            staying.append(other)
        else:
            unload.append(other.name)
    return Plan(tuple(unload), waits_for_a_job)


def _worth(host: Host, loaded_server: LoadedServer) -> tuple[bool, float]:
    generation = host.state.generation_to_run(loaded_server.name)
    assert generation
    client = serving.client_of(generation)
    is_busy = traffic.has_open_requests(client.port)
    is_awaited = locks.is_held(host.layout.loading_lock(service_of(loaded_server.name)))
    last_use = traffic.last_use(Folder.of(host.layout), loaded_server.name)
    return is_busy or (is_awaited and not client.health()), last_use


def _arrival(host: Host, door: Door, generation: Generation) -> LoadedServer:
    port = generation.settings.port
    names = [name for name, settings in host.spec.servers.items() if settings.port == port]
    is_pinned = any(door.listing(name).pinned for name in names)
    return LoadedServer("", _demand_of(generation), port, is_pinned)


def _residents(host: Host, door: Door) -> list[LoadedServer]:
    state = host.state
    in_hand = state.open_run.server if state.open_run and holder_of(host.layout) else None
    trial = _on_trial(host)
    residents = []
    for name, server in state.servers.items():
        generation = state.generation_to_run(name)
        if generation is None or server.stopped or is_unloaded(host, name):
            continue
        settings = generation.settings
        has_a_stand_in = trial is not None and trial.settings.port == settings.port
        if has_a_stand_in and server.paused and not server.switch:
            continue
        residents.append(
            LoadedServer(
                name,
                _demand_of(generation),
                settings.port,
                is_pinned=door.listing(name).pinned,
                is_lent=bool(server.paused or server.switch or has_a_stand_in or name == in_hand),
                must_stay=not settings.behind_door or bool(needs.what_it_lacks(host, generation)),
            )
        )
    if trial:
        residents.append(LoadedServer("", _demand_of(trial), trial.settings.port, is_lent=True))
    return residents


def _on_trial(host: Host) -> Generation | None:
    try:
        return codec.decode(TrialOrder, json.loads(read_text(host.layout.trial))).generation
    except MISSHAPEN:
        return None


def _demand_of(generation: Generation) -> room.MemoryDemand | None:
    shapes = room.shapes_of(generation.models_by_role)
    settings = flags.settings_of(generation.settings, generation.arguments)
    return room.MemoryDemand(settings, generation.engine, shapes) if shapes else None
