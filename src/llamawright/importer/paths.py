"""Where the files that a command names are on the host."""

import posixpath
import re

from llamawright.importer.invocation import Container, Invocation
from llamawright.importer.words import UNKNOWN

PLACEHOLDER = "CHANGE-ME"
UNTOLD = re.compile(rf"""{UNKNOWN}|^[A-Za-z]:/|[*?]|(^|/)["']""")  # or a drive, pattern or quote


def on_host(path: str, invocation: Invocation, notes: list[str]) -> str:
    """The file's full path, or the placeholder."""
    inner = from_folder(path, invocation.folder)
    outer = outside(inner, invocation.container)
    path = outer or inner
    if UNTOLD.search(path):
        notes.append(f"The path {path} is not known. Put it in place of {PLACEHOLDER}.")
        return PLACEHOLDER
    if outer is None:
        notes.append(
            f"The path {path} is inside the container, on none of its volumes. "
            f"Copy the file to the host, and put its path there in place of {PLACEHOLDER}."
        )
        return PLACEHOLDER
    if path.startswith(("/", "~/")):
        return posixpath.normpath(path)
    notes.append(f"The path {path} is relative. It is taken to start from the login's home folder.")
    return f"~/{posixpath.normpath(path)}"


def from_folder(path: str, folder: str | None) -> str:
    return path if path.startswith(("~", UNKNOWN)) else posixpath.join(folder or "", path)


def outside(path: str, container: Container | None) -> str | None:
    """Leave a container by the deepest volume that holds the path. None if there is none."""
    if not container:
        return path
    path = posixpath.normpath(path)
    for inside in sorted(container.volumes, key=lambda folder: -len(folder.rstrip("/"))):
        folder = inside.rstrip("/")
        if f"{path}/".startswith(f"{folder}/"):
            return container.volumes[inside].rstrip("/") + path.removeprefix(folder)
    return None
