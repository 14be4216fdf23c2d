"""Noticing that the controller has hung up, which work that prints nothing would never learn."""

import os
import select
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


@contextmanager
def on_hang_up(end_the_work: Callable[[], object]) -> Iterator[None]:
    """Call `end_the_work`, from another thread, if that happens during the block."""
    block_ended, block_is_open = os.pipe()

    def watch() -> None:
        events = select.poll()
        events.register(sys.stdout, select.POLLERR | select.POLLHUP)
        events.register(block_ended, select.POLLHUP)
        if block_ended not in dict(events.poll()):
            with suppress(OSError):
                end_the_work()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        os.close(block_is_open)
        watcher.join()
        os.close(block_ended)
