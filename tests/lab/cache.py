"""Slow artefacts, made once and shared between test processes and runs."""

import fcntl
import os
import shutil
from collections.abc import Callable
from pathlib import Path


def cache_dir() -> Path:
    if chosen := os.environ.get("LLAMAWRIGHT_LAB_CACHE"):
        folder = Path(chosen)
    else:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "llamawright-lab"
    folder.mkdir(parents=True, exist_ok=True)
    return folder.resolve()


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """Return the file or folder `name`, first calling `make(path)` to create it if nobody has."""
    artefact = cache_dir() / name
    with artefact.with_name(f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not artefact.exists():
            scratch = artefact.with_name(f"{name}.partial")
            if scratch.exists():  # left by a run that failed or was killed
                shutil.rmtree(scratch)
            scratch.mkdir()
            make(scratch / name)
            (scratch / name).rename(artefact)
            shutil.rmtree(scratch)
    return artefact
