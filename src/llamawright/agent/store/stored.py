"""Files that the host cannot do without. Each has a twin, which stands in if it is damaged."""

import errno
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from ..errors import Failure
from ..spec.request import FORMAT
from ..system.files import replace_private_file, sync
from .layout import Layout

T = TypeVar("T")
Parser = Callable[[Any], T]
SPARE_FILES = 8  # the reserve
SPARE_BYTES = 128 << 10  # at least
KEPT_FOR_THE_STATE = 4  # of those files
MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Damaged(Failure):
    """A stored file is gone, or does not hold what was written."""


def read_versioned(path: Path) -> Any:
    return _read(path, lambda data: data)


def twin_of(path: Path) -> Path:
    return path.with_suffix(f".copy{path.suffix}")


def original_of(path: Path) -> Path:
    """Return the file whose twin this is, or else the file itself."""
    return path.with_name(path.name.replace(".copy.", "."))


def exists(path: Path) -> bool:
    return path.exists() or twin_of(path).exists()


def load(path: Path, parse: Parser[T]) -> T:
    """Read the file or, if it is damaged, its twin."""
    try:
        return _read(path, parse)
    except Damaged as damage:
        try:
            return _read(twin_of(path), parse)
        except Damaged:
            raise damage from None


def is_sound(path: Path, parse: Parser[object]) -> bool:
    """Whether that very file can be read."""
    try:
        _read(path, parse)
    except Damaged:
        return False
    return True


def save(layout: Layout, path: Path, text: str, reader: int | None = None) -> None:
    """Replace the file, which is what counts, and then its twin."""
    _replace(layout, path, text, reader)
    with suppress(OSError):
        _replace(layout, twin_of(path), text, reader)
    _fill_the_reserve(layout, max(SPARE_BYTES, 2 * len(text)))


def set_aside(path: Path) -> None:
    """Keep a damaged file under another name."""
    with suppress(FileNotFoundError):
        path.replace(path.with_suffix(".damaged"))


def remove(path: Path) -> None:
    for file in (twin_of(path), path):
        file.with_suffix(".damaged").unlink(missing_ok=True)
        file.unlink(missing_ok=True)


def with_the_reserve(
    layout: Layout, write: Callable[[], None], keep: int = KEPT_FOR_THE_STATE
) -> None:
    """Write even on a full disk, by giving up a spare file at a time until only `keep` are left."""
    while True:
        try:
            return write()
        except OSError as error:
            spares = _spares(layout)
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or len(spares) <= keep:
                raise
            spares[0].unlink()


def _replace(layout: Layout, path: Path, text: str, reader: int | None) -> None:
    try:
        replace_private_file(path, text, reader)
    except OSError:
        try:
            _swap_with_a_spare(layout, path, text.encode(), reader)
        except OSError:  # as where a file system copies on every write
            with_the_reserve(layout, lambda: replace_private_file(path, text, reader), keep=0)


def _swap_with_a_spare(layout: Layout, path: Path, content: bytes, reader: int | None) -> None:
    """Write over a spare file, and keep the old file as a spare in its turn.

    No block is ever free, so whatever filled the disk cannot take it. JSON allows the padding.
    """
    spare = next((each for each in _spares(layout) if each.stat().st_size >= len(content)), None)
    if spare is None:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
    with spare.open("r+b") as file:
        file.write(content.ljust(spare.stat().st_size))
        file.flush()
        os.fchown(file.fileno(), -1, -1 if reader is None else reader)
        os.fchmod(file.fileno(), 0o600 if reader is None else 0o640)
        os.fsync(file.fileno())
    outgoing = layout.private / "outgoing"
    outgoing.unlink(missing_ok=True)
    with suppress(OSError):
        os.link(path, outgoing)
    spare.replace(path)
    sync(path.parent)
    with suppress(OSError):
        outgoing.replace(spare)


def _spares(layout: Layout) -> list[Path]:
    """List the reserve's files, the smallest first."""
    return sorted(layout.private.glob("reserve*"), key=lambda path: path.stat().st_size)


def _fill_the_reserve(layout: Layout, size: int) -> None:
    for number in range(SPARE_FILES):
        spare = layout.private / (f"reserve.{number}" if number else "reserve")
        with suppress(OSError), spare.open("ab", buffering=0) as file:
            file.write(b" " * max(0, size - file.tell()))


def _read(path: Path, parse: Parser[T]) -> T:
    fix = "Restore it from a backup."
    try:
        data = json.loads(path.read_bytes())
        version = int(data["format"])
        if version <= FORMAT:
            return parse(data)
    except FileNotFoundError:
        raise Damaged(f"{path} is missing.", fix) from None
    except MISSHAPEN as error:
        raise Damaged(f"{path} is damaged ({error}), and was left as it is.", fix) from None
    cause = f"{path} has format {version}; this release knows {FORMAT}."
    raise Failure(cause, "Upgrade llamawright.")
