"""Unpacking source archives. Only files and folders are written, and only inside the target."""

import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from ..errors import Failure


def unpack(archive: Path, target: Path) -> None:
    try:
        for name, executable, content in _files(archive):
            path = PurePosixPath(name)
            if path.is_absolute() or ".." in path.parts:
                raise Failure(f"The archive holds {name!r}, which lies outside its folder.", "Use another source.")
            if ".git" not in path.parts:
                (target / path).parent.mkdir(parents=True, exist_ok=True)
                with content, (target / path).open("wb") as file:
                    shutil.copyfileobj(content, file)
                (target / path).chmod(0o755 if executable else 0o644)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise Failure(f"The source is not a tar or zip archive: {error}", "Correct `engine.source`.") from None


def _files(archive: Path) -> Iterator[tuple[str, bool, IO[bytes]]]:
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.isfile() and (content := tar.extractfile(member)):
                    yield member.name, bool(member.mode & 0o100), content
    else:
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    yield entry.filename, bool(entry.external_attr >> 16 & 0o100), zipped.open(entry)
