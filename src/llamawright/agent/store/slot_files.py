"""Where a generation's engine saves its slots, for the door to keep.

The folder is named by all that such a file depends on, since the engines would take one of any
model with the same shape. The flag is added at launch, so it is no part of a generation's key.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from ..spec.door_spec import SPARE_THREADS
from . import codec
from .layout import Layout
from .state import Generation, Model

FLAG = "--slot-save-path"
COUNTS_OF_REQUESTS = ("-np", "--parallel", "--threads-http")
# The door cannot see the slots, or a request can change what they are computed with.
RULED_OUT_BY = ("--no-slots", "--lora", "--control-vector")


def are_the_owners(generation: Generation) -> bool:
    return FLAG in (word.replace("_", "-") for word in generation.arguments)


def folder_of(layout: Layout, generation: Generation) -> Path | None:
    """Return None if its slots are never saved. With no door, any client could read the files."""
    settings = generation.settings
    is_ruled_out = any(word.startswith(RULED_OUT_BY) for word in generation.arguments)
    if not settings.behind_door or settings.kind != "chat":
        return None
    if is_ruled_out or are_the_owners(generation):
        return None
    return layout.prompts / codec.fingerprint(
        generation.build.id,
        [(model.identity, _stamp_of(model)) for model in generation.models],
        generation.arguments,
        settings.environment,
        settings.port,
    )


def flags_for(layout: Layout, generation: Generation) -> list[str]:
    """Give none if the folder is of no use, since llama.cpp would then not start."""
    folder = folder_of(layout, generation)
    if folder is None or not os.access(folder, os.W_OK):
        return []
    if generation.build.engine != "ik_llama.cpp":
        return [FLAG, str(folder)]
    given = [count for flag, count in pairwise(generation.arguments) if flag in COUNTS_OF_REQUESTS]
    threads = max(map(int, filter(str.isdigit, given)), default=1) + SPARE_THREADS
    return [FLAG, str(folder), "--threads-http", str(threads)]


def without_our_flags(layout: Layout, argv: Sequence[str]) -> list[str]:
    for place, (flag, folder) in enumerate(pairwise(argv)):
        if flag == FLAG and Path(folder).parent == layout.prompts:
            return list(argv[:place])
    return list(argv)


def _stamp_of(model: Model) -> tuple[int, int] | None:
    """The owner may replace the file. A server's sandbox shows it only at the second path."""
    for path in (model.mounts.get(model.path, model.path), model.path):
        with suppress(OSError):
            status = Path(path).stat()
            return status.st_size, status.st_mtime_ns
    return None
