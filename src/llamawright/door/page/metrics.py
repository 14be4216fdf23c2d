"""`/metrics`: the host's and the door's."""

import re

from llamawright.agent.system.prometheus import Sample, lines_of
from llamawright.door.call import Door
from llamawright.door.page.viewer import Viewer
from llamawright.door.usage import MEANINGS

# The quotes inside a label's value are escaped, so this finds only labels.
SERVER = re.compile(r'[{,]server="([^"]*)"')


async def text_for(door: Door, viewer: Viewer) -> str:
    of_the_host = await door.dispatcher.servers.ask_the_loader("metrics")
    lines = of_the_host.splitlines(keepends=True) if isinstance(of_the_host, str) else []
    samples = [each for each in _samples_of(door) if _is_for(viewer, each)]
    lines += lines_of(door.dispatcher.table.host, MEANINGS, samples).splitlines(keepends=True)
    return "".join(line for line in lines if all(map(viewer.sees, SERVER.findall(line))))


def _samples_of(door: Door) -> list[Sample]:
    table, queue = door.dispatcher.table, door.dispatcher.queue
    samples = door.counts.samples()
    for server in table.servers:
        is_loaded = server.is_loaded()
        samples.append(Sample("door_loaded", {"server": server.name}, int(is_loaded)))
    for route in table.everyone:
        waiting = sum(route.name in ticket.backends for ticket in queue.waiting)
        samples.append(Sample("door_waiting", {"model": route.name}, waiting))
        samples.append(Sample("door_running", {"model": route.name}, queue.running[route.name]))
    return samples


def _is_for(viewer: Viewer, sample: Sample) -> bool:
    """At a door with no key, the counts tell nothing of any one client."""
    name = viewer.key.name
    is_anothers = bool(name) and sample.labels.get("key", name) != name
    return viewer.is_an_owner or (not is_anothers and viewer.sees(sample.labels.get("model", "")))
