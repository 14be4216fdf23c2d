"""The one lock that guards the host."""

import fcntl
import json
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ..services.supervisor import is_alive
from ..store import codec
from ..store.layout import Layout
from ..store.state import boot_id
from ..system import locks
from ..system.files import read_text
from ..system.processes import stat_fields

GIVES_WAY = "self-tune"  # the subject of the job that every other ends
OWN_BUILD = "compile"  # and of the one that every other ends but that. Both resume.
SECONDS_BETWEEN_TRIES = 0.05


@dataclass(frozen=True)
class _Member:
    parent: int
    group: int
    session: int


def kill_with_offshoots(group: int) -> None:
    """Ninja gives each compiler a group of its own. A server has its own session, and is spared."""
    offshoots = _offshoots_of(group, _everybody())
    for each in sorted([group, *offshoots], key=lambda each: each == os.getpgrp()):  # ours last
        with suppress(ProcessLookupError):
            os.killpg(each, signal.SIGKILL)


def _offshoots_of(group: int, members: dict[int, _Member]) -> set[int]:
    offshoots = set()
    for member in members.values():
        parent = members.get(member.parent)
        if parent and parent.group == group and parent.session == member.session:
            offshoots.add(member.group)
    offshoots.discard(group)
    others = {pid: member for pid, member in members.items() if member.group != group}
    return offshoots.union(*(_offshoots_of(offshoot, others) for offshoot in offshoots))


def _everybody() -> dict[int, _Member]:
    members = {}
    for folder in Path("/proc").glob("[0-9]*"):
        fields = stat_fields(folder.name)
        if fields:  # or it has just ended
            parent, group, session = map(int, fields[1:4])
            members[int(folder.name)] = _Member(parent, group, session)
    return members


@dataclass(frozen=True)
class Holder:
    job: str
    subject: str
    request: str  # a fingerprint, by which a second caller knows its own job
    pid: int
    boot: str

    def gives_way_to(self, subject: str) -> bool:
        return self.subject in (GIVES_WAY, OWN_BUILD) and subject not in (GIVES_WAY, self.subject)


def holder_of(layout: Layout) -> Holder | None:
    """Return the job that is at work now."""
    holder = _last_holder(layout)
    if holder and locks.is_held(layout.lock) and is_alive(holder.pid):
        return holder
    return None


@contextmanager
def locked(layout: Layout, job: str, subject: str, request: str = "") -> Iterator[None]:
    """Hold the lock, as the leader of a process group. `locking.locked_host` is built on this."""
    end_leftovers(layout)
    with _opened(layout) as file:
        while not locks.try_to_take(file):  # again and again, since the lock may change hands
            running = holder_of(layout)
            if running and running.gives_way_to(subject):
                kill_with_offshoots(running.pid)
            time.sleep(SECONDS_BETWEEN_TRIES)
        with suppress(PermissionError):  # already a session's leader
            os.setpgid(0, 0)
        _erase_holder(file)
        holder = Holder(job, subject, request, os.getpid(), boot_id())
        with suppress(OSError):
            file.write(codec.dumps(holder).encode())
        try:
            yield
        finally:
            _erase_holder(file)


def end_leftovers(layout: Layout) -> None:
    """Kill the worker and compilers that a killed job left running, and holding the lock."""
    holder = _last_holder(layout)
    if holder is None or is_alive(holder.pid):
        return
    with _opened(layout) as file:
        if locks.try_to_take(file, fcntl.LOCK_SH):
            _erase_holder(file)  # nothing of the job is left, so its number may be anybody's now
        elif holder.boot == boot_id():
            with suppress(PermissionError):
                kill_with_offshoots(holder.pid)


def cancel(layout: Layout) -> None:
    if holder := holder_of(layout):
        kill_with_offshoots(holder.pid)


def _opened(layout: Layout) -> IO[bytes]:
    return os.fdopen(os.open(layout.lock, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0)


def _erase_holder(file: IO[bytes]) -> None:
    """Keep one byte, and so the file's block, in which the next fits even on a full disk."""
    file.truncate(1)


def _last_holder(layout: Layout) -> Holder | None:
    with suppress(ValueError):
        return codec.decode(Holder, json.loads(read_text(layout.lock)))
    return None
