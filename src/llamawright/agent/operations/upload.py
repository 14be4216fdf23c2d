"""Receiving a model file from the controller. The models operation verifies it."""

import sys
from pathlib import Path

from ..host import Host
from ..models.store import upload_target
from ..system.download import partial_of
from ..system.files import CHUNK, require_space, size_of


def received(host: Host) -> int:
    """How many bytes have arrived, so that an upload can resume."""
    have = size_of(_partial(host))
    assert host.arguments.part
    require_space(host.layout.downloads, host.arguments.part.size - have, host.arguments.part.name)
    return have


def receive(host: Host) -> None:
    """The rest of the file follows the request."""
    assert host.arguments.part
    with _partial(host).open("ab") as file:
        while chunk := sys.stdin.buffer.read(min(CHUNK, host.arguments.part.size - file.tell())):
            file.write(chunk)


def _partial(host: Host) -> Path:
    assert host.arguments.part
    return partial_of(upload_target(host, host.arguments.part))
