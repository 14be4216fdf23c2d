"""Changing what a server runs, and the smoke benchmark that the new generation must pass."""

import time

from ..door import process as door
from ..errors import Failure, Unfit
from ..host import Host
from ..measure import speed
from ..measure.client import Client, NoAnswer
from ..store.history import Outcome
from ..store.programs import service_of
from ..store.state import Generation, Server, Switch, boot_id, mounts_of
from ..system.debug_log import log
from ..system.load import Bystanders
from . import draining, ports, serving, transitions
from .recovery import recover_after
from .renaming import known_as

LONGEST_WAIT = 10  # seconds, for clients that were waiting for the switch to end


def measure(host: Host, name: str, generation: Generation, client: Client) -> None:
    """Give the generation its speeds, and raise if it fails. The caller saves the state."""
    host.reporter.progress(f"measuring `{name}`")
    bystanders = Bystanders([host.supervisor.pid(service_of(name))])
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


def switch(host: Host, name: str, generation: Generation, outcome: Outcome, is_new: bool) -> None:
    """Put the generation in service, and have it answer. The caller saves the state.

    One that `is_new` must pass the smoke benchmark too. On failure the incumbent is put back.
    """
    state = host.state
    ports.require_port(host, name, generation.settings)
    server = state.servers.setdefault(name, Server())
    state.generations[generation.id] = generation
    host.supervisor.mount(service_of(name), mounts_of(*state.generations.values()))
    making_way = {name, *ports.holders_of_port(host, name, generation.settings)}
    was_running = any(serving.is_running(host, other) for other in making_way)
    host.reporter.progress(f"switching to {generation.title}")
    log.info("switching %s from generation %s to %s", name, server.current, generation.id)
    stopped_at = time.monotonic()
    try:
        server.switch = Switch(generation.id, boot_id())
        _load_in_their_place(host, name, generation, making_way)
        back_at = time.monotonic()
        _prove(host, name, generation, outcome, is_new)
    except (Failure, OSError) as error:
        recover_after(host, outcome)
        if was_running:
            outcome.downtime += time.monotonic() - stopped_at
        if isinstance(error, OSError):
            raise
        title = generation.title.capitalize()
        raise Unfit(f"{title} failed in service, and was taken out: {error.cause}") from None
    if was_running:
        outcome.downtime += back_at - stopped_at
    for other in making_way:
        transitions.clear_debt(host, other)
    server.current = generation.id
    server.switch = None


def departed(host: Host) -> list[str]:
    """List the servers that the host file no longer has, under any name."""
    staying = {known_as(host, name, settings) for name, settings in host.spec.servers.items()}
    return [name for name in host.state.servers if name not in {*staying, *host.spec.servers}]


def retire_departed(host: Host) -> None:
    for name in departed(host):
        with draining.emptied(host, name, at_most=draining.BRIEF):
            host.state.servers[name] = Server()
            host.save()  # first, or the watch would start it again
            transitions.remove(host, name)
        del host.state.servers[name]


def _prove(host: Host, name: str, generation: Generation, outcome: Outcome, is_new: bool) -> None:
    if generation.settings.behind_door:  # which is keeping requests from it, ours too
        client = serving.client_of(generation)
    else:
        client = serving.public_client_of(generation)
    client.prove()
    if is_new and not measure_unless_in_use(host, name, generation, client):
        outcome.warnings.append("The smoke benchmark was put off, since clients were waiting.")


def _load_in_their_place(
    host: Host, name: str, generation: Generation, making_way: set[str]
) -> None:
    transitions.pause(host, making_way)
    for other in making_way if generation.settings.behind_door else making_way - {name}:
        transitions.close(host, other)
    door.publish(host)
    ports.wait_until_bindable(host, generation)
    began = time.monotonic()
    transitions.start(host, name, generation)
    generation.load_seconds = time.monotonic() - began
