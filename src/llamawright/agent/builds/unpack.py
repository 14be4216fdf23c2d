"""Unpacking source archives. Only files and folders are written, and only inside the target."""

import shutil
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from ..errors import Failure


def unpack(archive: Path, target: Path) -> None:
    try:
        for name, mode, content in _files(archive):
            path = PurePosixPath(name)
            if path.is_absolute() or ".." in path.parts:
                raise Failure(
                    f"The archive holds {name!r}, which lies outside its folder.",
                    "Use another source.",
                )
            if ".git" not in path.parts:
                _write(target / path, content, mode)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise Failure(
            f"The source is not a tar or zip archive: {error}", "Correct `engine.source`."
        ) from None


def _write(path: Path, content: IO[bytes], mode: int) -> None:
    """Write one file, keeping of its mode only whether it is executable."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with content, path.open("wb") as file:
        shutil.copyfileobj(content, file)
    path.chmod(0o755 if mode & stat.S_IXUSR else 0o644)


def _files(archive: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Yield the name, mode and content of each file in a tar or zip archive."""
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.isfile() and (content := tar.extractfile(member)):
                    yield member.name, member.mode, content
    else:
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    mode = entry.external_attr >> 16  # Unix's mode is the upper half
                    yield entry.filename, mode, zipped.open(entry)
