"""Changing what a server runs, and the smoke benchmark that the new generation must pass."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ..door import process as door
from ..door import prompts
from ..errors import Failure, Unfit
from ..host import Consent, Host
from ..measure import speed
from ..measure.client import Client, NoAnswer
from ..models.traits import read_traits
from ..sizing.copies import two_copies_fit
from ..spec.addresses import LOOPBACK, Address
from ..store.history import Outcome
from ..store.programs import service_of
from ..store.state import Generation, Server, Switch, boot_id, mounts_of
from ..system.debug_log import log, log_failure
from ..system.files import is_nearly_full
from ..system.load import Bystanders
from ..system.ports import free_port
from . import access, activity, ports, serving, transitions, trials
from .access import known_as
from .recovery import recover_after
from .state import state_of

LONGEST_WAIT = 10  # seconds, for clients that were waiting for the switch to end


@contextmanager
def making_way(
    host: Host, name: str, successor: Generation, consent: Consent, patience: float = math.inf
) -> Iterator[None]:
    """Surround a switch to a generation that is proved, so the incumbent needs no way back.

    Behind a door with room for two copies, the successor serves from the trial's service meanwhile.
    """
    consent = replace(consent, no_way_back=True)
    with _bridge(host, name, successor) as detour:
        if detour and math.isinf(patience):  # a rollback is not kept waiting
            prompts.read_again(host, name, successor, detour)
        with transitions.ready_to_stop(host, name, consent, patience, detour):
            yield
        if detour:
            activity.connections_end(host, detour, math.inf)


@contextmanager
def _bridge(host: Host, name: str, successor: Generation) -> Iterator[int | None]:
    if not _can_bridge(host, name, successor):
        yield None
        return
    client = serving.client_at(Address(LOOPBACK, free_port()), successor)
    host.reporter.progress(f"loading {successor.title} beside the old version")
    try:
        trials.start_trial(host, successor, client)
        client.prove()
    except (Failure, OSError) as error:  # requests then wait, and the switch has the last word
        log_failure("the bridge", error)
        trials.stop_trial(host)
        yield None
        return
    try:
        yield client.port
    except Failure:
        activity.connections_end(host, client.port, activity.BRIEF)
        raise
    finally:
        trials.stop_trial(host)


def _can_bridge(host: Host, name: str, successor: Generation) -> bool:
    if not state_of(host, name).runs or is_nearly_full(host.layout.root):
        return False
    both = (host.state.incumbents()[name], successor)
    are_behind_the_door = all(generation.settings.behind_door for generation in both)
    return are_behind_the_door and two_copies_fit(host, name, successor)


def measure(host: Host, name: str, generation: Generation, client: Client) -> None:
    """Give the generation its speeds, and raise if it fails. The caller saves the state."""
    host.reporter.progress(f"measuring `{name}`")
    bystanders = Bystanders([host.supervisor.pid(service_of(name))])
    was_in_use = activity.is_busy(client)
    generation.speeds = speed.in_service(client)
    generation.speeds_busy = bystanders.disturbed() or was_in_use or activity.is_busy(client)


def measure_unless_in_use(host: Host, name: str, generation: Generation, client: Client) -> bool:
    """Do as `measure`, unless clients' requests are in the way. Returns whether it was done."""
    if not activity.wait_for_idle(host, client, at_most=LONGEST_WAIT):
        return False
    try:
        measure(host, name, generation, client)
    except NoAnswer as silence:
        if silence.timed_out and activity.is_busy(client):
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
    making_way = {name, *access.holders_of_port(host, name, generation.settings)}
    was_running = any(state_of(host, other).runs for other in making_way)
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
    staying.update(host.spec.servers)
    return [name for name in host.state.servers if name not in staying]


def retire(host: Host, names: list[str]) -> None:
    """Remove the servers. What each last served is kept until `gc`, in case it comes back."""
    for name in names:
        with transitions.ready_to_stop(host, name, transitions.IN_ANY_CASE, activity.BRIEF):
            if last := host.state.servers[name].current:
                host.state.removed[name] = last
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
    generation.context = client.context()
    generation.traits = generation.traits or read_traits(generation)
    if is_new and not measure_unless_in_use(host, name, generation, client):
        outcome.warnings.append("Measuring its speed was put off, since clients were waiting.")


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
