"""Messages that wait to be sent again: in files or, where the disk takes none, in memory."""

import fcntl
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..store import codec
from ..system.files import replace_file
from .messages import Message

NAME = re.compile(r"([0-9]{20})-(\w+)-[0-9]+\.json")  # its turn, its recipient and its writer


@dataclass(frozen=True)
class QueuedMessage:
    message: Message
    written_at: float
    not_before: float = 0  # as the service asked


def recipient_of(name: str) -> str:
    return name.split("-")[1]


class MessageQueue:
    """Each is known by a name, and the names sort as the messages were written."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unsaved: dict[str, QueuedMessage] = {}
        self._unremoved: set[str] = set()  # done with, but on a disk that is read-only

    def names(self, recipient: str | None = None) -> list[str]:
        for name in list(self._unremoved):
            self.drop(name)
        names = set(self._unsaved)
        with suppress(OSError):
            names.update(path.name for path in self._folder.iterdir() if NAME.fullmatch(path.name))
        names -= self._unremoved
        return sorted(name for name in names if recipient in (None, recipient_of(name)))

    def add(self, recipient: str, queued: QueuedMessage) -> None:
        # After all others, even if the clock went back.
        later_turns = [int(name.partition("-")[0]) + 1 for name in self.names()]
        turn = max([int(time.time() * 1000), *later_turns])
        self.write(f"{turn:020}-{recipient}-{os.getpid()}.json", queued)

    def write(self, name: str, queued: QueuedMessage) -> None:
        self._unsaved[name] = queued
        self.save()

    def save(self) -> None:
        """Move to the disk those that are only in memory, if it takes them."""
        with suppress(OSError):
            for name, queued in list(self._unsaved.items()):
                self._folder.mkdir(0o700, exist_ok=True)
                replace_file(self._folder / name, codec.dumps(queued), 0o600)
                del self._unsaved[name]

    def read(self, name: str) -> QueuedMessage | None:
        """Return None for one that is damaged or gone."""
        if name in self._unsaved:
            return self._unsaved[name]
        try:
            queued = codec.decode(QueuedMessage, json.loads((self._folder / name).read_bytes()))
            return queued if _is_whole(queued) else None
        except (OSError, ValueError, TypeError, AttributeError, RecursionError):
            return None

    def drop(self, name: str) -> None:
        self._unsaved.pop(name, None)
        try:
            (self._folder / name).unlink()
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError:
            self._unremoved.add(name)
            return
        self._unremoved.discard(name)

    @contextmanager
    def claimed(self) -> Iterator[bool]:
        """Yield whether no other process is sending them, and keep it so."""
        with ExitStack() as stack:
            is_ours = True
            with suppress(OSError):  # with no folder, all are in our memory
                descriptor = os.open(self._folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    is_ours = False
            yield is_ours


def _is_whole(queued: QueuedMessage) -> bool:
    message = queued.message
    words = (message.host, message.verdict, message.title, message.text)
    times = (queued.written_at, queued.not_before)
    "".join(words).encode()  # which raises unless all are text
    return all(isinstance(each, int | float) for each in times)
