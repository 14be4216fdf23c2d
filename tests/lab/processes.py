"""This machine's processes. Tests ask many times a second, and `pgrep` reads far more."""

import os
from contextlib import suppress


def processes() -> list[tuple[int, list[str]]]:
    """Each one's pid and command line."""
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb", buffering=0) as file:  # noqa: PTH123
            found.append((int(pid), os.fsdecode(file.read()).rstrip("\0").split("\0")))
    return found
