"""Who gets the CPU on a busy machine: a server before its neighbours, and heavy work last.

A control group's weight counts only among its siblings. Where no control group divides the CPU, the
kernel groups each session (autogroups), and `nice` counts only within that. Either kind of group
spreads its weight over the cores that it uses, while one busy neighbour has all of its own on one.
"""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from . import commands
from .clock import wait_until
from .files import read_text

AUTOGROUP = Path("/proc/self/autogroup")
NICEST = 19
LEAST_NICE = -20
NICE_STEP = 1.25  # the factor by which each level changes a weight
USUAL_WEIGHT = 100
MOST_WEIGHT = 10000
USUAL_SHARES = 1024  # the same, in version 1 of control groups
LEAD = 10  # a server's weight on each core, as a multiple of a neighbour's


def weight_for(cores: int, lead: int = LEAD) -> int:
    """Return the weight at which a control group leads a usual one on each of so many cores."""
    return min(MOST_WEIGHT, USUAL_WEIGHT * lead * cores)


def nice_for(cores: int) -> int:
    """Return the level at which a session does the same."""
    return max(LEAST_NICE, -round(math.log(LEAD * cores, NICE_STEP)))


def goes_first(nice: int, system: Path = Path("/")) -> bool:
    """Whether this process outweighs a usual one, wherever on the machine that was started."""
    mounts = system / "sys/fs/cgroup"
    for line in read_text(system / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not (outermost := path.split("/")[1]):
            continue
        if "cpu" in controllers.split(","):
            file, usual = mounts / controllers / outermost / "cpu.shares", USUAL_SHARES
        else:
            file, usual = mounts / outermost / "cpu.weight", USUAL_WEIGHT
        if weight := read_text(file).strip():
            return int(weight) > usual
    return nice < 0


def take(nice: int) -> None:
    """Give this process and its session that level, if it may. It must be nobody's terminal."""
    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, nice)
    taken = min(0, os.nice(0))
    if read_text(AUTOGROUP).split()[-1:] not in ([], [str(taken)]):
        _set_session_nice(taken)


def give_up_the_lead() -> None:
    """A program that a server's loader starts should not inherit its level."""
    os.nice(max(0, -os.nice(0)))


def lower_for_good() -> None:
    """Put this process and its children behind the rest of their group, for CPU and disk."""
    os.setpriority(os.PRIO_PROCESS, 0, NICEST)
    with suppress(OSError):  # such as in a sandbox
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    commands.run(["ionice", "-c", "3", "-p", str(os.getpid())])


@contextmanager
def session_lowered() -> Iterator[None]:
    """Put this whole session behind the others, for the block. It must be nobody's terminal."""
    _set_session_nice(NICEST)
    try:
        yield
    finally:
        _set_session_nice(0)


def _set_session_nice(nice: int) -> None:
    def is_settled() -> bool:
        try:
            AUTOGROUP.write_text(str(nice))
        except BlockingIOError:  # without privileges, the kernel takes ten such changes a second
            return False
        except OSError:  # it has no autogroups, or refuses that level
            pass
        return True

    wait_until(is_settled, 1, 0.05)
