"""The agent's part in saved prompts: their folders, and whether a server's may be used."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..engines import flags
from ..gate.checks.check import SAVED_SLOT
from ..host import Host
from ..store import slot_files
from ..store.layout import Layout
from ..store.state import Generation
from ..system import accounts
from ..system.files import MIB
from . import control
from .folder import Folder
from .record import Door, sound_door
from .table import KEPT_PROMPTS, Saving

USUAL_CACHE = 8192  # MiB, on both engines
UNKNOWN_SPEED = 100  # tokens a second


def saving_of(host: Host, door: Door, name: str, generation: Generation) -> Saving | None:
    """Return None unless the owner allows it, and the gate has seen a restored slot answer."""
    folder = slot_files.folder_of(host.layout, generation)
    is_allowed = door.settings.saved_prompts and door.listing(name).saves_prompts
    is_proved = any(check.startswith(f"{SAVED_SLOT}:") for check in generation.checks_passed)
    if not (folder and is_allowed and (is_proved or SAVED_SLOT in host.spec.gate.skip)):
        return None
    cache = flags.settings_of(generation.settings, generation.arguments).cache_ram
    if cache is None or cache < 0:  # the second means no limit
        cache = USUAL_CACHE
    speed = generation.best_known_speeds.get("prompt") or UNKNOWN_SPEED
    return Saving(folder.name, speed, cache * MIB)


def make_folders(host: Host, generations: Iterable[Generation]) -> None:
    """Only the door's and the servers' accounts may enter. Without them, nothing is saved."""
    layout = host.layout
    if not layout.door_folder.exists():
        return
    modes = {slot_files.folder_of(layout, generation): 0o770 for generation in generations}
    door = accounts.find(accounts.DOOR_ACCOUNT) if host.setup.scope == "system" else None
    group = host.server_group
    with suppress(OSError):
        if not layout.prompts.exists():
            layout.prompts.mkdir(0o755)
        for folder, mode in (modes | {layout.prompts / KEPT_PROMPTS: 0o710}).items():
            if folder and not folder.exists():
                folder.mkdir(0o700)
            if folder and door and group and folder.stat().st_uid != door.pw_uid:
                folder.chmod(mode)
                os.lchown(folder, door.pw_uid, group)


def unused_folders(layout: Layout, generations: Iterable[Generation]) -> list[Path]:
    used = {slot_files.folder_of(layout, generation) for generation in generations}
    return [
        path for path in layout.prompts.glob("*") if path not in used and path.name != KEPT_PROMPTS
    ]


def saved(layout: Layout) -> list[Path]:
    return list((layout.prompts / KEPT_PROMPTS).glob("*"))


def save_before_a_stop(host: Host, name: str) -> None:
    generation = host.state.generation_to_run(name)
    if generation and slot_files.folder_of(host.layout, generation):
        control.save_prompts(Folder.of(host.layout), name)


def read_again(host: Host, name: str, successor: Generation, port: int) -> None:
    """Have the successor, which answers on that port, read the instructions that recur."""
    door = sound_door(host.layout)
    if door and saved(host.layout) and (saving := saving_of(host, door, name, successor)):
        host.reporter.progress("reading the recurring instructions on the new build")
        control.read_prompts_again(Folder.of(host.layout), name, port, saving.identity)
