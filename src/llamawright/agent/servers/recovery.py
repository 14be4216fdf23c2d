"""Undoing whatever a run that failed, or was killed, left half done."""

from pathlib import Path

from ..door import process as door
from ..door.record import parse_door
from ..errors import Failure
from ..host import Host
from ..spec.request import parse_notifiers
from ..store import stored
from ..store.applied import parse_setup
from ..store.history import Outcome
from ..store.state import boot_id, parse_state
from . import activity, handover, predecessors, transitions, trials


def damaged_files(host: Host) -> list[Path]:
    """List the stored files that cannot be read, where the other of the pair still can."""
    layout = host.layout
    parsers: dict[Path, stored.Parser[object]] = {
        layout.state: parse_state,
        layout.setup: parse_setup,
        layout.notifiers: parse_notifiers,
        layout.door: parse_door,
    }
    damaged = []
    for path, parse in parsers.items():
        pair = (path, stored.twin_of(path))
        unsound = [file for file in pair if not stored.is_sound(file, parse)]
        if len(unsound) == 1:
            damaged += unsound
    return damaged


def repair_files(host: Host) -> list[Path]:
    """Copy the sound file of each pair over the other. Returns those that had been damaged."""
    layout = host.layout
    damaged = damaged_files(host)
    # A copy that is missing is no damage: older releases made none.
    worth_telling = [file for file in damaged if file.exists() or file == stored.original_of(file)]
    for file in damaged:
        original = stored.original_of(file)
        sound = stored.twin_of(original) if file == original else original
        reader = host.server_group if original == layout.state else None
        stored.set_aside(file)
        stored.save(layout, original, sound.read_text(), reader)
    return worth_telling


def needs_recovery(host: Host) -> bool:
    if damaged_files(host):
        return True
    if host.state.open_run or trials.trials_started(host) or predecessors.owed(host):
        return True
    return any(server.switch or server.paused for server in host.state.servers.values())


def recover(host: Host) -> dict[str, Failure]:
    """Put every server back as it was. Returns why each that did not come back did not.

    It is safe at any time under the host's lock, and does nothing after a run that ended properly.
    """
    for service in trials.trials_started(host):
        trials.stop_trial(host, service)
    for name in host.state.servers:
        _undo_switch(host, name)
    failures = {}
    for name, server in host.state.servers.items():
        if not server.paused:
            continue
        host.reporter.progress("bringing the old version back")
        # The work goes on without it, since its fault may be the very reason for a rebuild.
        if failure := transitions.repay(host, name):
            host.reporter.warn(failure.cause)
            failures[name] = failure
    for name in predecessors.owed(host):
        if host.state.incumbent(name) or name == predecessors.OF_THE_DOOR:  # on another port
            door.follow(host)
        else:
            transitions.close(host, name)
            transitions.release(host, name)
        if failure := handover.bring_back_predecessor(host, name):
            failures[name] = failure
    return failures


def recover_after(host: Host, outcome: Outcome) -> None:
    """Recover from an attempt that has just failed, whose outcome tells of any server left down."""
    for failure in recover(host).values():
        outcome.warnings.append(failure.cause)


def _undo_switch(host: Host, name: str) -> None:
    server = host.state.servers[name]
    if server.switch is None:
        return
    # After a reboot the switch has lapsed, and what runs is the incumbent.
    if server.switch.boot == boot_id():
        _stop_the_unproved(host, name)
    server.switch = None
    host.save()
    door.follow(host)


def _stop_the_unproved(host: Host, name: str) -> None:
    """Behind a door, it has been serving clients if its job was killed."""
    generation = host.state.generation_to_run(name)
    seconds = activity.BRIEF if generation and generation.settings.behind_door else 0
    with transitions.ready_to_stop(host, name, transitions.IN_ANY_CASE, seconds):
        if host.state.servers[name].current:
            transitions.stop(host, name)
        else:
            transitions.close(host, name)
