"""The smoke benchmark: a short one, through the server in service."""

from ..host import Host
from ..measure import speed
from ..measure.client import Client, NoAnswer
from ..store.programs import slot_of
from ..store.state import Generation
from ..system.load import Bystanders
from . import serving

LONGEST_WAIT = 10  # seconds, for clients that were waiting for the switch to end


def measure(host: Host, name: str, generation: Generation, client: Client) -> None:
    """Give the generation its speeds, and raise if it fails. The caller saves the state."""
    host.reporter.progress(f"measuring `{name}`")
    bystanders = Bystanders([host.supervisor.pid(slot_of(name))])
    was_in_use = client.activity().busy
    generation.speeds = speed.in_service(client)
    generation.speeds_busy = bystanders.disturbed() or was_in_use or client.activity().busy


def measure_unless_in_use(host: Host, name: str, generation: Generation, client: Client) -> bool:
    """Do as `measure`, unless clients' requests are in the way. Returns whether it was done."""
    if not serving.wait_for_idle(host, client, at_most=LONGEST_WAIT):
        return False
    try:
        measure(host, name, generation, client)
    except NoAnswer as silence:
        if silence.timed_out and client.activity().busy:
            return False  # behind a long request: the watch would have ended a hang by now
        raise
    return True
