"""Where the folders of a process in a container or a sandbox are on the host."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from .files import read_text

IMAGE_LAYERS = ("overlay", "fuse.fuse-overlayfs")  # these go with their container


@dataclass(frozen=True)
class Mount:
    device: str
    source: PurePosixPath  # within that device
    place: PurePosixPath
    kind: str


def volumes_of(pid: int) -> dict[str, str]:
    """Map each of the process's mount points to the folder that we know it as."""
    ours = sorted(_mounts("self"), key=lambda mount: len(mount.source.parts))
    volumes = {}
    for theirs in _mounts(pid):
        for mount in ours:
            if mount.device == theirs.device and theirs.source.is_relative_to(mount.source):
                if mount.kind not in IMAGE_LAYERS or not mount.place.name:
                    below = theirs.source.relative_to(mount.source)
                    volumes[str(theirs.place)] = str(mount.place / below)
                break
    return volumes


def _mounts(pid: int | str) -> list[Mount]:
    mounts = []
    for line in read_text(f"/proc/{pid}/mountinfo").splitlines():
        own, _, of_the_device = line.partition(" - ")
        device, source, place = map(_unescaped, own.split()[2:5])
        kind = of_the_device.split()[0]
        mounts.append(Mount(device, PurePosixPath(source), PurePosixPath(place), kind))
    return mounts


def _unescaped(text: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), text)
