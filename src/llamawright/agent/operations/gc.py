"""Freeing disk space."""

from ..generations import garbage
from ..host import Host
from ..system.files import size_of, size_text
from .changes import CollectGarbage
from .operation import Planned


def pending(host: Host, asked: CollectGarbage) -> list[Planned]:
    unneeded = garbage.garbage(host, thorough=True)
    return [Planned(f"remove {path} ({size_text(size_of(path))})") for path in unneeded]


def apply(host: Host, asked: CollectGarbage) -> None:
    garbage.collect(host, thorough=True)
