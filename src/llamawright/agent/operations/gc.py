"""Freeing disk space."""

from ..generations import garbage
from ..host import Host
from ..system.files import size_of, size_text


def pending(host: Host) -> list[str]:
    return [f"remove {path} ({size_text(size_of(path))})" for path in garbage.garbage(host, thorough=True)]


def apply(host: Host) -> None:
    garbage.collect(host, thorough=True)
