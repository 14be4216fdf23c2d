"""What the door knows of a server's use."""

from ..system.ports import connections_to
from .folder import Folder


def has_open_requests(port: int) -> bool:
    """nginx makes one connection for each request, and keeps it until the answer has ended."""
    return connections_to(port) > 0


def last_use(folder: Folder, name: str) -> float:
    """Return when a request last began or ended, or 0 if none has."""
    try:
        return (folder.used / name).lstat().st_mtime
    except OSError:
        return 0
