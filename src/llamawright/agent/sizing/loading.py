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


def _fit(host: Host, door: Door, residents: list[LoadedServer]) -> bool:
    taking_turns = {
        loaded_server.port for loaded_server in residents if not loaded_server.is_pinned
    }
    if len(taking_turns) > (door.settings.max_loaded or len(taking_turns)):
        return False
    return room.fit_together(
        host, [loaded_server.demand for loaded_server in residents if loaded_server.demand]
    )
