"""Receiving a model file from the controller. The models operation verifies it."""

import sys
from pathlib import Path

from ..host import Host
from ..models.store import upload_target
from ..spec import FilePart
from ..system.download import partial_of
from ..system.files import CHUNK, require_space, size_of
from .queries import BytesReceived, Receive


def received(host: Host, asked: BytesReceived) -> int:
    """Count the bytes that have arrived, so that an upload can resume."""
    arrived = size_of(_partial(host, asked.part))
    require_space(host.layout.downloads, asked.part.size - arrived, asked.part.name)
    return arrived


def receive(host: Host, asked: Receive) -> None:
    with _partial(host, asked.part).open("ab") as file:
        while True:
            to_come = asked.part.size - file.tell()
            chunk = sys.stdin.buffer.read(min(CHUNK, to_come))
            if not chunk:
                return
            file.write(chunk)


def _partial(host: Host, part: FilePart) -> Path:
    return partial_of(upload_target(host, part))
