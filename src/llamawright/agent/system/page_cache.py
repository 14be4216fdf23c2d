"""Reading large files into the kernel's cache, ahead of a program that is about to load them."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

READERS = 8
PIECE = 16 << 20  # the readers take pieces in order, so that a hard disk need not seek far


def read_ahead(paths: Sequence[str]) -> None:
    """Return at once. The reading goes on in this process group, and ends if that is killed."""
    with suppress(OSError):  # with no process to spare, the program reads at its own pace
        if child := os.fork():
            os.waitpid(child, 0)
            return
        try:
            # An inherited lock or pipe would make it seem that the program still ran.
            os.closerange(0, os.sysconf("SC_OPEN_MAX"))
            if not os.fork():  # an orphan, since that program would not reap it
                _read(paths)
        finally:
            os._exit(0)


def _read(paths: Sequence[str]) -> None:
    from concurrent.futures import ThreadPoolExecutor  # not in the caller's time

    with ThreadPoolExecutor(READERS) as readers:
        for path in map(Path, paths):
            for start in range(0, path.stat().st_size, PIECE):
                readers.submit(_read_piece, path, start)


def _read_piece(path: Path, start: int) -> None:
    with path.open("rb") as file, Path(os.devnull).open("wb") as nowhere:
        os.sendfile(nowhere.fileno(), file.fileno(), start, PIECE)
