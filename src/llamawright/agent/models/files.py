"""Checks on a model's files, wherever they came from."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import Failure
from ..spec import ModelSource
from .gguf import CutShort, read_header


def require_gguf(path: Path, shown_as: str) -> None:
    """Refuse a file that does not begin as a GGUF file does, or that ends too soon."""
    with path.open("rb") as file:
        start = file.read(4)
        if start != b"GGUF":
            raise Failure(f"{shown_as} is not a GGUF file: it begins with {start!r}.")
        file.seek(0)
        try:
            read_header(file, path.stat().st_size, shown_as)
        except CutShort:
            raise
        except Failure:
            return  # a newer engine may read what we cannot


def stated_checksums(source: ModelSource, parts: Sequence[object]) -> Sequence[str | None]:
    """Return the host file's checksum for each part, or None for each if it gives none."""
    if not source.sha256:
        return [None] * len(parts)
    if len(source.sha256) != len(parts):
        raise Failure(
            f"The model has {len(parts)} part(s), but `sha256` lists {len(source.sha256)}."
        )
    return [checksum.lower() for checksum in source.sha256]
