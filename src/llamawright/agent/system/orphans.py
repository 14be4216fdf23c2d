"""Work that goes on beside a server, in a process that the server knows nothing of."""

import os
from collections.abc import Callable
from contextlib import suppress


def start(work: Callable[[], None], streams: tuple[int, ...] = ()) -> None:
    """Return at once. The work stays in this process group, and ends if that is killed.

    It gets those descriptors as 0, 1 and so on. With no process to spare, it is not done.
    """
    with suppress(OSError):
        if child := os.fork():
            os.waitpid(child, 0)
            return
        try:
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
            # An inherited lock or pipe would make it seem that the server still ran.
            os.closerange(len(streams), os.sysconf("SC_OPEN_MAX"))
            if not os.fork():  # an orphan, since the server would not reap it
                work()
        finally:
            os._exit(0)
