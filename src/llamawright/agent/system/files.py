"""Files that are whole or absent, even after a power cut."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import MAKE_SPACE, Failure
from ..progress import Reporter

MIB = 1 << 20
GIB = 1 << 30
CHUNK = MIB
ROOM_TO_LEAVE = 64 * MIB
ROOM_FOR_A_REBUILD = ROOM_TO_LEAVE + 2 * GIB


def read_text(path: Path | str) -> str:
    """Return the file's text, or nothing if it cannot be read."""
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def replace_file(path: Path, content: str | bytes, mode: int = 0o644, group: int = -1) -> None:
    """Put the whole file in place in one step. A `group` of -1 is the usual one."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}.new")
    try:
        temporary.unlink(missing_ok=True)  # in a folder that is not ours, it could be a link
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fchown(file.fileno(), -1, group)
            os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    sync(path.parent)


def stamp_of(path: Path) -> tuple[int, int] | None:
    """Return what changes when the file is replaced, or None if it is not there."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def unfinished_versions(path: Path) -> list[Path]:
    """List what kills in the middle of `replace_file` have left beside the file."""
    return list(path.parent.glob(f".{path.name}.*.new"))


def replace_private_file(path: Path, content: str, reader: int | None) -> None:
    """Replace a file that only its owner may read and, if given, the group `reader`."""
    if reader is None:
        replace_file(path, content, mode=0o600)
    else:
        replace_file(path, content, mode=0o640, group=reader)


def sync(path: Path) -> None:
    """Flush a file, or a folder's entries, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a folder to fill, which takes its name only once it is complete and on disk."""
    staging = path.with_name(f".{path.name}.new")
    remove(staging)
    staging.mkdir()
    try:
        yield staging
        for entry in (*staging.rglob("*"), staging):
            sync(entry)
        remove(path)
        staging.rename(path)
        sync(path.parent)
    finally:
        remove(staging)


def digest_of(
    path: Path, reporter: Reporter, algorithm: str = "sha256", prefix: bytes = b""
) -> str:
    digest = hashlib.new(algorithm, prefix)
    size = path.stat().st_size
    with path.open("rb") as file:
        while chunk := file.read(CHUNK):
            digest.update(chunk)
            reporter.progress("computing the checksum", file.tell(), size, "bytes")
    return digest.hexdigest()


def require_space(folder: Path, needed: int, purpose: str) -> None:
    free = shutil.disk_usage(folder).free
    if needed + ROOM_TO_LEAVE > free:
        raise Failure(
            f"No space for {purpose}: it needs {size_text(needed + ROOM_TO_LEAVE)}, "
            f"and {folder} has {size_text(free)} free.",
            MAKE_SPACE,
        )


def is_nearly_full(folder: Path) -> bool:
    return shutil.disk_usage(folder).free < ROOM_TO_LEAVE


def is_read_only(folder: Path) -> bool:
    return bool(os.statvfs(folder).f_flag & os.ST_RDONLY)


def size_of(path: Path) -> int:
    """Add up the bytes of a file, or of all that a folder holds."""
    entries = path.rglob("*") if path.is_dir() else [path]
    total = 0
    for entry in entries:
        with suppress(OSError):
            total += entry.lstat().st_size
    return total


def size_text(size: float) -> str:
    return f"{size / GIB:.1f} GiB" if size >= GIB else f"{size / MIB:.0f} MiB"


def last_lines(text: str, count: int) -> str:
    """Return the last `count` lines that are not blank."""
    lines = [line for line in text.splitlines() if line.strip()]
    return "\n".join(lines[-count:])
