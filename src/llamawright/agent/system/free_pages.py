"""Getting memory back from a hypervisor, ahead of a program that is about to fill it.

A VM that reports its free pages loses them, and each first touch then waits for the hypervisor. An
engine clears its whole KV cache on one core. So a spare core touches pages too, and frees them just
in time for the engine to be given them.
"""

import mmap
import os
from collections.abc import Callable
from pathlib import Path

from . import orphans
from .clock import wait_until
from .files import MIB, read_text

BALLOONS = Path("/sys/bus/virtio/drivers/virtio_balloon")
REPORTING_BIT = 5  # VIRTIO_BALLOON_F_REPORTING
BATCH = 192 * MIB
LEAST_AVAILABLE = 4 * BATCH
PATIENCE = 0.6  # seconds, in which a program that is filling memory takes a batch
GLANCE = 0.003


def are_reported(balloons: Path = BALLOONS) -> bool:
    features = (read_text(file) for file in balloons.glob("virtio*/features"))
    return any(bits[REPORTING_BIT:].startswith("1") for bits in features)


def fetch_for(pid: int, available: Callable[[], int]) -> None:
    """Return at once. The work ends when that process stops taking memory, or little is left."""

    def work() -> None:
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        while available() > LEAST_AVAILABLE:
            _touch_a_batch()
            if not _takes_a_batch(pid):
                return

    orphans.start(work)


def _touch_a_batch() -> None:
    with mmap.mmap(-1, BATCH, flags=mmap.MAP_PRIVATE) as batch:
        batch.madvise(mmap.MADV_HUGEPAGE)
        batch[:: mmap.PAGESIZE] = bytes(BATCH // mmap.PAGESIZE)


def _takes_a_batch(pid: int) -> bool:
    before = _own_memory(pid)
    return wait_until(lambda: _own_memory(pid) >= before + BATCH, PATIENCE, GLANCE)


def _own_memory(pid: int) -> int:
    _, resident, shared, *_ = Path(f"/proc/{pid}/statm").read_text().split()
    return (int(resident) - int(shared)) * mmap.PAGESIZE
