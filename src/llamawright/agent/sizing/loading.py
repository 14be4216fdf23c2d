"""Which servers behind a door must be unloaded, so that another fits. This only decides."""

from dataclasses import dataclass

from ..door.record import Door
from ..host import Host
from . import room


@dataclass(frozen=True)
class LoadedServer:
    """A server that has its share of the memory, or is about to take it again."""

    name: str
    demand: room.MemoryDemand | None  # None if its model's header cannot be read
    port: int  # which a server has in common with its trials
    is_pinned: bool = False
    is_lent: bool = False  # to a job, for now
    must_stay: bool = False


@dataclass(frozen=True)
class Plan:
    unload: tuple[str, ...] = ()
    waits_for_a_job: bool = False  # there will be room only once that has ended


def _fit(host: Host, door: Door, servers: list[LoadedServer]) -> bool:
    taking_turns = {server.port for server in servers if not server.is_pinned}
    if len(taking_turns) > (door.settings.max_loaded or len(taking_turns)):
        return False
    return room.fit_together(host, [server.demand for server in servers if server.demand])


def plan(host: Host, door: Door, arrival: LoadedServer, others: list[LoadedServer]) -> Plan:
    """Keep as many of the others as fit. They come in order, the most worth keeping first."""

    def fits_beside(neighbours: list[LoadedServer]) -> bool:
        return _fit(host, door, [*neighbours, arrival])

    for_good = [other for other in others if other.is_pinned or other.must_stay]
    staying = [other for other in others if other in for_good or other.is_lent]
    waits_for_a_job = fits_beside(for_good) and not fits_beside(staying)
    unload = []
    for other in [other for other in others if other not in staying]:
        if fits_beside([*staying, other]):
            staying.append(other)
        else:
            unload.append(other.name)
    return Plan(tuple(unload), waits_for_a_job)


def has_a_limit(door: Door) -> bool:
    return door.settings.max_loaded is not None


def surplus(door: Door, servers: list[LoadedServer]) -> list[str]:
    """Name those beyond a limit that was lowered. They come in the same order as for `plan`."""
    taking_turns = [each for each in servers if each.name and not each.is_pinned]
    beyond = taking_turns[door.settings.max_loaded or len(taking_turns) :]
    return [each.name for each in beyond if not (each.is_lent or each.must_stay)]


def takes_turns(host: Host, name: str, demand: room.MemoryDemand | None) -> bool:
    """Whether, by the host file, the door will unload that server to make room for another."""
    door, servers = host.spec.door, host.spec.servers
    unpinned = [other for other, settings in servers.items() if not settings.pinned]
    if door is None or name not in unpinned or len(unpinned) < 2:
        return False
    if len(unpinned) > (door.max_loaded or len(unpinned)):
        return True
    return demand is not None and not room.fit_together(
        host, [demand, *room.neighbours(host, name)]
    )
