"""The servers behind a door that take memory now, for `sizing.loading` to choose among."""

import json

from ..door.record import Door, sound_door
from ..engines import flags
from ..host import Host
from ..jobs.lock import holder_of
from ..sizing import loading, room
from ..sizing.loading import LoadedServer, Plan
from ..store import codec
from ..store.programs import TRIALS, TrialOrder
from ..store.state import Generation
from ..store.stored import MISSHAPEN
from ..system.files import read_text
from . import activity, needs, serving
from .state import ServerState, is_loading, recorded_state


def plan_for(host: Host, newcomer: Generation) -> Plan:
    """Choose the idle before the busy, and of those the least recently used."""
    door = sound_door(host.layout)
    if door is None:
        return Plan()
    others = [other for other in _loaded(host, door) if other.port != newcomer.settings.port]
    if not others:
        return Plan()
    others.sort(key=lambda other: _worth(host, other), reverse=True)
    return loading.plan(host, door, _arrival(host, door, newcomer), others)


def surplus(host: Host) -> list[str]:
    door = sound_door(host.layout)
    if door is None or not loading.has_a_limit(door):
        return []
    servers = sorted(_loaded(host, door), key=lambda each: _worth(host, each), reverse=True)
    return loading.surplus(door, servers)


def read_ahead(host: Host) -> None:
    """Read the models' headers, which a later plan then finds in memory."""
    for generation in host.state.incumbents().values():
        _demand_of(generation)


def named(host: Host, name: str) -> LoadedServer | None:
    """Return None if it takes no memory. This works with no door too."""
    return next(
        (each for each in _loaded(host, sound_door(host.layout)) if each.name == name), None
    )


def _worth(host: Host, server: LoadedServer) -> tuple[bool, float]:
    generation = host.state.generation_to_run(server.name)
    if generation is None or server.is_lent or server.must_stay:
        return True, 0
    is_awaited = is_loading(host, server.name) and not serving.client_of(generation).health()
    is_busy = activity.has_open_requests(generation) or is_awaited
    return is_busy, activity.last_use(host, server.name)


def _arrival(host: Host, door: Door, generation: Generation) -> LoadedServer:
    port = generation.settings.port
    names = [name for name, settings in host.spec.servers.items() if settings.port == port]
    is_pinned = any(door.listing(name).pinned for name in names)
    return LoadedServer("", _demand_of(generation), port, is_pinned)


def _loaded(host: Host, door: Door | None) -> list[LoadedServer]:
    state = host.state
    in_hand = state.open_run.server if state.open_run and holder_of(host.layout) else None
    trials = list(filter(None, (_on_trial(host, service) for service in TRIALS)))
    loaded = []
    for name in state.servers:
        generation = state.generation_to_run(name)
        recorded = recorded_state(host.layout, state, name)
        if generation is None or recorded in (ServerState.STOPPED, ServerState.UNLOADED):
            continue
        settings = generation.settings
        has_a_stand_in = any(trial.settings.port == settings.port for trial in trials)
        if has_a_stand_in and recorded is ServerState.PAUSED:
            continue
        loaded.append(
            LoadedServer(
                name,
                _demand_of(generation),
                settings.port,
                is_pinned=door is not None and door.listing(name).pinned,
                is_lent=recorded is not None or has_a_stand_in or name == in_hand,
                must_stay=not settings.behind_door or bool(needs.what_it_lacks(host, generation)),
            )
        )
    for trial in trials:
        loaded.append(LoadedServer("", _demand_of(trial), trial.settings.port, is_lent=True))
    return loaded


def _on_trial(host: Host, service: str) -> Generation | None:
    try:
        order = json.loads(read_text(host.layout.trial(service)))
        return codec.decode(TrialOrder, order).generation
    except MISSHAPEN:
        return None


def _demand_of(generation: Generation) -> room.MemoryDemand | None:
    shapes = room.shapes_of(generation.models_by_role)
    settings = flags.settings_of(generation.settings, generation.arguments)
    return room.MemoryDemand(settings, generation.engine, shapes) if shapes else None
