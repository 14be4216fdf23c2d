"""How much of the machine other work is using."""

import os
from collections.abc import Iterable
from pathlib import Path

from . import processes
from .files import read_text

DISTURBING_SHARE = 0.15


class Bystanders:
    """Counts the CPU time, from now on, of everything but this process and those in `ours`."""

    def __init__(self, ours: Iterable[int | None] = ()) -> None:
        self._ours = [os.getpid(), *filter(None, ours)]
        self._idle, self._in_all = _cpu_ticks()
        self._own = self._own_ticks()

    def share(self) -> float:
        """Return their share of all cores. What a hypervisor takes away counts as theirs."""
        idle, in_all = _cpu_ticks()
        passed = in_all - self._in_all
        used = passed - (idle - self._idle)
        own = max(0, self._own_ticks() - self._own)
        return (used - own) / max(1, passed)

    def disturbed(self) -> bool:
        """Whether they used enough to spoil a measure of speed."""
        return self.share() > DISTURBING_SHARE

    def _own_ticks(self) -> float:
        return sum(map(processes.cpu_seconds, self._ours)) * processes.TICKS_A_SECOND


def seconds_run_and_stolen(stat: str) -> tuple[float, float]:
    """Read from /proc/stat how long the cores worked, and how long a hypervisor held them."""
    user, nice, system, _, _, interrupts, soft, stolen = _ticks_in(stat)
    run = user + nice + system + interrupts + soft
    return run / processes.TICKS_A_SECOND, stolen / processes.TICKS_A_SECOND


def seconds_run_and_queued(pid: int) -> tuple[float, float]:
    """Return how long the process's threads have run, and how long they have waited for a core."""
    threads = [read_text(file).split() for file in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    run, queued = (sum(int(each[at]) for each in threads if each) / 1e9 for at in (0, 1))
    return run, queued


def _ticks_in(stat: str) -> list[int]:
    return [int(word) for word in stat.split()[1:9]]


def _cpu_ticks() -> tuple[int, int]:
    """Return the ticks that were idle, and all of them."""
    ticks = _ticks_in(read_text("/proc/stat"))
    return ticks[3], sum(ticks)
