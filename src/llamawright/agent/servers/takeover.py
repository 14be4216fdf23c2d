"""Putting our first generation, or the door, in the place of the user's own server, and back."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from ..door.record import sound_door
from ..errors import Failure, Inconclusive, NotPromoted, Unfit
from ..host import Host
from ..sizing.copies import fits_beside_process
from ..spec.addresses import addresses_of
from ..spec.door_spec import DoorSpec
from ..store.history import Outcome
from ..store.state import Generation
from ..system.files import read_text
from . import handover, ports, predecessors, transitions
from .access import known_as, write_keys
from .recovery import recover, recover_after


@contextmanager
def taking_over(
    host: Host, name: str, candidate: Generation, outcome: Outcome, agreed: bool
) -> Iterator[Callable[[], None]]:
    """Surround the gate and the switch. Call what this yields between the two, to free the port."""
    port = addresses_of(candidate.settings).public.port
    process = predecessors.holder_of(port) if agreed else None
    if process is None:
        yield lambda: None
        return
    theirs = predecessors.remember(host, name, process)
    try:
        with _sharing_keys(host, name, candidate, theirs.keys):
            if not fits_beside_process(host, candidate, process.pid):
                handover.stop_predecessor(host, name, host.consent)
            proved = replace(host.consent, no_way_back=True)
            yield lambda: handover.stop_predecessor(host, name, proved)
    except (Unfit, Inconclusive) as failure:
        recover_after(host, outcome)
        if theirs.client.health():
            raise NotPromoted(
                f"{failure.cause}\nYour own server was not replaced.", failure.fix
            ) from None
        raise Failure(f"{failure.cause}\nYour own server is down.", failure.fix) from None
    except BaseException:
        recover_after(host, outcome)
        raise
    predecessors.retire(host, name)


@contextmanager
def _sharing_keys(
    host: Host, name: str, candidate: Generation, theirs: tuple[str, ...]
) -> Iterator[None]:
    """Let their clients in beside ours, and take that back if the takeover fails."""
    file = candidate.key_file
    if not (theirs and file):
        yield
        return
    incumbent = host.state.incumbent(known_as(host, name, candidate.settings))
    ours = read_text(file).split() if incumbent and incumbent.key_file else []
    write_keys(host, file, list(dict.fromkeys([*ours, *theirs])))
    try:
        yield
    except Failure:
        if ours:
            write_keys(host, file, ours)
        raise


def door_for_now(host: Host, wanted: DoorSpec) -> DoorSpec:
    """While Ollama has the port, the door stays where it is. A new one has no address yet."""
    if not predecessors.ollama_on(wanted.port):
        return wanted
    earlier = sound_door(host.layout)
    if earlier is None or earlier.settings.port == wanted.port:
        return replace(wanted, port=0)
    return replace(wanted, listen=earlier.settings.listen, port=earlier.settings.port)


def from_ollama(host: Host, open_the_door: Callable[[], object], agreed: bool) -> None:
    """Give the door Ollama's port, if Ollama has it. Every server has passed the gate by now."""
    door = host.spec.door
    process = predecessors.ollama_on(door.port) if door else None
    if door is None or process is None:
        return
    ports.require_port_for_the_door(host, door, agreed)
    name = predecessors.OF_THE_DOOR
    theirs = predecessors.remember(host, name, process)
    try:
        handover.stop_predecessor(host, name, host.consent)
        open_the_door()
        if predecessors.owed(host):
            fix = "Stop whatever starts it, and run `llamawright provision`."
            raise Failure("Something started Ollama again as soon as it was stopped.", fix)
    except Failure as failure:
        recover(host)
        if theirs.answers():
            raise NotPromoted(f"{failure.cause}\nOllama goes on serving.", failure.fix) from None
        raise Failure(f"{failure.cause}\nOllama is down.", failure.fix) from None
    except BaseException:
        recover(host)
        raise
    predecessors.retire(host, name)


def can_hand_back(host: Host, name: str, passing_over: int = 0) -> bool:
    """Whether the user's server is what came before, but for that many generations."""
    if name not in predecessors.taken_over(host):
        return False
    if len(host.state.servers[name].previous) > passing_over:
        return False
    theirs = predecessors.remembered(host.layout)[name]
    return theirs.unit is not None or os.access(theirs.process.program, os.X_OK)


def hand_back(host: Host, name: str, outcome: Outcome) -> None:
    del host.state.servers[name]
    host.save()  # from here on, any recovery finishes the work
    transitions.close(host, name)
    transitions.release(host, name)
    if failure := handover.bring_back_predecessor(host, name):
        outcome.warnings.append(failure.cause)
    outcome.verdict = "rolled back"
