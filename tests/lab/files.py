"""Reading the files of a host that is at work."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path


def contents_under(folder: Path, but_for: Collection[str] = ()) -> dict[Path, bytes]:
    """Each file's bytes, outside the folders of those names. A job or the watch may remove one at any moment."""
    contents = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in but_for]
        for name in names:
            path = Path(parent, name)
            with suppress(FileNotFoundError):
                if path.is_file():
                    contents[path] = path.read_bytes()
    return contents
