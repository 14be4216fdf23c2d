"""File locks as signs of life: the kernel drops one when its holder dies, of whatever cause."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


def try_to_take(file: IO[bytes], kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def take(file: IO[bytes]) -> None:
    fcntl.flock(file, fcntl.LOCK_EX)


def release(file: IO[bytes]) -> None:
    fcntl.flock(file, fcntl.LOCK_UN)


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return not try_to_take(file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def opened(path: Path) -> IO[bytes]:
    """Open a file that exists only to be locked. Once made, that works on a read-only disk."""
    return os.fdopen(os.open(path, os.O_RDONLY | os.O_CREAT, 0o600), "rb")


@contextmanager
def holding(path: Path) -> Iterator[None]:
    with opened(path) as file:
        take(file)
        yield
