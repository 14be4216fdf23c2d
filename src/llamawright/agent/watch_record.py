"""What the watch has found, which it writes down for `status`, `doctor` and its own next start."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from . import codec
from .errors import MAKE_SPACE, MAKE_WRITABLE
from .layout import Layout
from .stored import MISSHAPEN
from .system import locks
from .system.files import (
    ROOM_TO_LEAVE,
    is_nearly_full,
    is_read_only,
    read_text,
    replace_file,
    size_text,
)

Ailment = Literal["down", "crashed", "hung", "errors"]
AlertId = Literal[
    "down", "crashed", "hung", "errors", "fragile", "state", "disk-full", "read-only", "door"
]


@dataclass(frozen=True)
class Alert:
    """Something that is wrong."""

    id: AlertId
    server: str | None  # None for the host itself
    headline: str
    cause: str
    fix: str
    since: float = 0.0


@dataclass(frozen=True)
class Sighting:
    """A server at the last look."""

    pid: int | None = None
    up: bool = False
    ailment: Ailment | None = None
    restarts: int = 0  # after a crash, a hang or errors


@dataclass
class WatchRecord:
    at: float = 0.0
    servers: dict[str, Sighting] = field(default_factory=dict)
    alerts: dict[str, Alert] = field(default_factory=dict)  # those told and not yet over, by topic
    boot: str = ""  # in which it was written


def load_record(layout: Layout) -> WatchRecord:
    try:
        return codec.decode(WatchRecord, json.loads(read_text(layout.watch_record)))
    except MISSHAPEN:
        return WatchRecord()


def save_record(layout: Layout, record: WatchRecord) -> None:
    text = codec.dumps(record)
    try:
        replace_file(layout.watch_record, text, 0o600)
    except OSError:
        with layout.watch_record.open("r+") as file:  # a full disk still has the file's own block
            file.write(text)
            file.truncate()


def alerts_of_the_disk(layout: Layout) -> Iterator[Alert]:
    root = layout.root
    if is_read_only(root):
        cause = f"{root} cannot be written, so nothing is rebuilt or rolled back."
        yield Alert("read-only", None, "its disk is read-only", cause, MAKE_WRITABLE, time.time())
    if is_nearly_full(root):
        cause = f"{root} has under {size_text(ROOM_TO_LEAVE)} free, so nothing is rebuilt."
        yield Alert("disk-full", None, "its disk is full", cause, MAKE_SPACE, time.time())


def open_alerts(layout: Layout) -> list[Alert]:
    """List the watch's alerts, with those of the disk that it may have been unable to write."""
    if not is_watched(layout):
        return []
    alerts = load_record(layout).alerts
    for alert in alerts_of_the_disk(layout):
        alerts.setdefault(alert.id, alert)
    return list(alerts.values())


def is_watched(layout: Layout) -> bool:
    return locks.is_held(layout.watch_lock)


def is_ailing(layout: Layout, name: str) -> bool:
    """Whether the watch has found the server at fault, and has not seen it well since."""
    sighting = load_record(layout).servers.get(name)
    return sighting is not None and sighting.ailment is not None and is_watched(layout)
