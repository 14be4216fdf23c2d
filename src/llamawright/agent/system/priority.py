"""Making heavy work yield the CPU to a server.

`nice` counts only among the processes of one session, where the kernel groups them (autogroups),
and among those of one control group.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from . import commands
from .clock import wait_until

AUTOGROUP = Path("/proc/self/autogroup")
NICEST = 19


def lower_for_good() -> None:
    """Put this process and its children behind the rest of their group, for CPU and disk."""
    os.nice(NICEST)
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
        except OSError:  # it has no autogroups
            pass
        return True

    wait_until(is_settled, 1, 0.05)
