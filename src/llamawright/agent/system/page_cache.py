"""Reading large files into the kernel's cache, ahead of a program that is about to load them.

They are read through a mapping that asks for huge pages. Where the file system can cache those, the
program's own mapping then gets them too.
"""

import hashlib
import mmap
from collections.abc import Sequence
from pathlib import Path

from . import orphans

READERS = 8
HUGE_PAGE = 2 << 20  # the kernel reads at least this much for a touch of such a mapping
PIECE = 8 * HUGE_PAGE  # the readers take pieces in order, so that a hard disk need not seek far
TOUCHED = 4096  # bytes


def read_ahead(paths: Sequence[str]) -> None:
    """Return at once."""
    orphans.start(lambda: _read(paths))


def _read(paths: Sequence[str]) -> None:
    from concurrent.futures import ThreadPoolExecutor  # not in the caller's time

    with ThreadPoolExecutor(READERS) as readers:
        for path in map(Path, paths):
            with path.open("rb") as file:
                mapping = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            mapping.madvise(mmap.MADV_HUGEPAGE)
            for start in range(0, len(mapping), PIECE):
                readers.submit(_touch, memoryview(mapping)[start : start + PIECE])


def _touch(piece: memoryview) -> None:
    for start in range(0, len(piece), HUGE_PAGE):
        hashlib.sha256(piece[start : start + TOUCHED])  # unlike an index, this releases the GIL
