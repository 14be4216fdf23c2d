"""Where the files that a command names are on the host."""

import posixpath
import re

from llamawright.importer.invocation import Invocation
from llamawright.importer.words import UNKNOWN

PLACEHOLDER = "CHANGE-ME"
UNTOLD = re.compile(rf"{UNKNOWN}|^[A-Za-z]:/|[*?]")  # also a Windows drive, or a pattern


def on_host(path: str, invocation: Invocation, notes: list[str]) -> str:
    """The file's full path, or the placeholder."""
    path = outside(path, invocation)
    if UNTOLD.search(path):
        notes.append(f"The path {path} is not known. Put it in place of {PLACEHOLDER}.")
        return PLACEHOLDER
    if path.startswith(("/", "~/")):
        return posixpath.normpath(path)
    notes.append(f"The path {path} is relative. It is taken to start from the login's home folder.")
    return f"~/{posixpath.normpath(path)}"


def outside(path: str, invocation: Invocation) -> str:
    """Start from the command's folder, and leave its container by the deepest volume."""
    container = invocation.container
    if not path.startswith(("~", UNKNOWN)):
        path = posixpath.join(invocation.folder or "", path)
    if not container or not container.volumes:
        return path
    path = posixpath.normpath(path)
    for inside in sorted(container.volumes, key=lambda folder: -len(folder.rstrip("/"))):
        folder = inside.rstrip("/")
        if f"{path}/".startswith(f"{folder}/"):
            return container.volumes[inside].rstrip("/") + path.removeprefix(folder)
    return f"{UNKNOWN}{path}, in the container,"
