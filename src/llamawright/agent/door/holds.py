"""Keeping new requests from a server: they wait at the door, or take a detour to another port.

A hold is an empty file, `SERVER.TOKEN` or `SERVER.TOKEN.PORT`, so it can be made on a full disk.
Its maker keeps it locked, and one that is not locked was left by a kill.
"""

import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from ..store.layout import Layout
from ..system import locks
from . import control
from .folder import Folder

SECONDS_TO_SETTLE = 0.02


@contextmanager
def holding(layout: Layout, name: str, detour: int | None = None) -> Iterator[None]:
    """Hold for the block. Every request that got in before it has its connection by then."""
    folder = Folder.of(layout)
    stem = f"{name}.{secrets.token_hex(4)}"
    with ExitStack() as stack:
        with suppress(OSError):  # there is no door, or the disk takes no file
            unseen = folder.held / f".{stem}"
            locks.take(stack.enter_context(locks.opened(unseen)))
            stack.callback(_remove, folder, stem)
            unseen.rename(folder.held / (f"{stem}.{detour}" if detour else stem))
            _settle(folder)
        yield


def clear_stale(folder: Folder) -> None:
    for path in folder.held.glob("[!.]*"):
        if not locks.is_held(path):
            path.unlink(missing_ok=True)


def end_detours(layout: Layout) -> list[int]:
    """Make the requests wait that were taking one. Returns the ports that they went to."""
    folder = Folder.of(layout)
    ports = []
    for path in folder.held.glob("[!.]*.*.*"):
        ports.append(int(path.suffix[1:]))
        with suppress(OSError):
            path.rename(path.with_suffix(""))
    if ports:
        _settle(folder)
    return ports


def _remove(folder: Folder, stem: str) -> None:
    for path in folder.held.glob(f"{stem}*"):
        with suppress(OSError):
            path.unlink()


def _settle(folder: Folder) -> None:
    control.settle(folder)
    time.sleep(SECONDS_TO_SETTLE)  # for an earlier door that is still finishing its requests
