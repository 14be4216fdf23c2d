"""What the door knows of a server's use."""

import time
from collections.abc import Iterable

from ..store.layout import Layout
from ..system.ports import connections_to
from .folder import Folder


def has_open_requests(port: int) -> bool:
    """nginx makes one connection for each request, and keeps it until the answer has ended."""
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
