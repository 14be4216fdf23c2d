"""Restoring one of the host's stored files from its twin."""

from pathlib import Path

from .door.record import parse_door
from .host import Host
from .spec.request import parse_notifiers
from .store import stored
from .store.applied import parse_setup
from .store.state import parse_state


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


def mend_files(host: Host) -> list[Path]:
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
