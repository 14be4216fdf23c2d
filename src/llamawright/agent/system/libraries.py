"""Whether a process still runs code that a package upgrade has replaced."""

import os
import re
import sys
from pathlib import Path

from . import packages
from .files import read_text

# Only where packages put code. Elsewhere even a new process may map a deleted file, as a JIT does.
DELETED_CODE = re.compile(
    r"^\S+ ..x. \S+ \S+ \d+ +(/(?:usr|opt|bin|lib\w*)/.*) \(deleted\)$", re.MULTILINE
)


def are_outdated(pid: int, root: Path) -> bool:
    """A file that has gone from our own `root` is no upgrade, and a restart would not find it."""
    deleted = DELETED_CODE.findall(read_text(f"/proc/{pid}/maps"))
    return any(not Path(file).is_relative_to(root.resolve()) for file in deleted)


def should_start_again(root: Path) -> bool:
    """Whether this process is outdated, and a new Python is ready to take its place."""
    if not are_outdated(os.getpid(), root):
        return False
    return not packages.manager_is_busy() and os.access(sys.executable, os.X_OK)
