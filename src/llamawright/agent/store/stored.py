"""Files that the host cannot do without. Each has a twin, which stands in if it is damaged."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from ..errors import Failure
from ..spec.request import FORMAT
from ..system.files import replace_private_file
from .layout import Layout

T = TypeVar("T")
Parser = Callable[[Any], T]
RESERVE_BYTES = 1 << 20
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
    with_the_reserve(layout, lambda: replace_private_file(path, text, reader))
    with suppress(OSError):
        with_the_reserve(layout, lambda: replace_private_file(twin_of(path), text, reader))


def set_aside(path: Path) -> None:
    """Keep a damaged file under another name."""
    with suppress(FileNotFoundError):
        path.replace(path.with_suffix(".damaged"))


def remove(path: Path) -> None:
    for file in (twin_of(path), path):
        file.with_suffix(".damaged").unlink(missing_ok=True)
        file.unlink(missing_ok=True)


def with_the_reserve(layout: Layout, write: Callable[[], None]) -> None:
    """Write even on a full disk, by giving up some space that is kept for that."""
    reserve = layout.private / "reserve"
    try:
        write()
    except OSError:
        reserve.unlink(missing_ok=True)
        write()
    with suppress(OSError), reserve.open("ab", buffering=0) as file:
        file.write(bytes(max(0, RESERVE_BYTES - file.tell())))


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
