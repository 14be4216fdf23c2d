"""File locks as signs of life: the kernel drops one when its holder dies, of whatever cause."""

import fcntl
from pathlib import Path
from typing import IO


def try_to_take(file: IO[bytes], kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return not try_to_take(file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False
