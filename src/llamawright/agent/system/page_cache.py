"""Reading large files into the kernel's cache, ahead of a program that is about to load them."""

import os
from collections.abc import Sequence
from pathlib import Path

from . import orphans

READERS = 8
PIECE = 16 << 20  # the readers take pieces in order, so that a hard disk need not seek far


def read_ahead(paths: Sequence[str]) -> None:
    """Return at once."""
    orphans.start(lambda: _read(paths))


def _read(paths: Sequence[str]) -> None:
    from concurrent.futures import ThreadPoolExecutor  # not in the caller's time

    with ThreadPoolExecutor(READERS) as readers:
        for path in map(Path, paths):
            for start in range(0, path.stat().st_size, PIECE):
                readers.submit(_read_piece, path, start)


def _read_piece(path: Path, start: int) -> None:
    with path.open("rb") as file, Path(os.devnull).open("wb") as nowhere:
        os.sendfile(nowhere.fileno(), file.fileno(), start, PIECE)
