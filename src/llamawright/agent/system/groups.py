"""Killing a process group together with the groups that its members began."""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .processes import stat_fields


@dataclass(frozen=True)
class _Member:
    parent: int
    group: int
    session: int


def kill_with_offshoots(group: int) -> None:
    """Ninja gives each compiler a group of its own. A server has its own session, and is spared."""
    offshoots = _offshoots_of(group, _everybody())
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
    for offshoot in offshoots:
        with suppress(ProcessLookupError):
            os.killpg(offshoot, signal.SIGKILL)


def _offshoots_of(group: int, members: dict[int, _Member]) -> set[int]:
    offshoots = set()
    for member in members.values():
        parent = members.get(member.parent)
        if parent and parent.group == group and parent.session == member.session:
            offshoots.add(member.group)
    return offshoots - {group}


def _everybody() -> dict[int, _Member]:
    members = {}
    for folder in Path("/proc").glob("[0-9]*"):
        fields = stat_fields(folder.name)
        if fields:  # or it has just ended
            parent, group, session = map(int, fields[1:4])
            members[int(folder.name)] = _Member(parent, group, session)
    return members
