"""How much of the machine other work is using."""

import os
from collections.abc import Iterable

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


def _cpu_ticks() -> tuple[int, int]:
    """Return the ticks that were idle, and all of them."""
    ticks = [int(word) for word in read_text("/proc/stat").split()[1:9]]
    return ticks[3], sum(ticks)
