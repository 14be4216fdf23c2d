"""What the door knows of a server's use."""

import time
from collections.abc import Iterable
from contextlib import suppress

from ..store.layout import Layout
from ..system.ports import connections_to
from .folder import Folder


def has_open_requests(port: int) -> bool:
    """The door makes one connection for each request, and keeps it until the answer has ended."""
    return connections_to(port) > 0


def was_used(layout: Layout, names: Iterable[str], since: float) -> bool:
    """Whether any of those servers has had a request, even one that is still waiting."""
    folder = Folder.of(layout)
    return any(since < last_use(folder, name) <= time.time() for name in names)


def last_use(folder: Folder, name: str) -> float:
    """Return when a request last began or ended, or 0 if none has."""
    try:
        return (folder.used / name).lstat().st_mtime
    except OSError:
        return 0


def was_sent_again(folder: Folder, name: str, since: float) -> bool:
    """Whether the door has sent the server, with no answer yet, a request on which it had died."""
    with suppress(OSError):
        return (folder.resent / name).lstat().st_mtime >= since
    return False
