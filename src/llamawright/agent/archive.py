"""The agent's own zipapp: making a copy that starts quickly, and running one."""

import hashlib
import io
import marshal
import sys
import zipfile
from collections.abc import Mapping
from functools import cache
from importlib.util import MAGIC_NUMBER
from pathlib import Path

UNCHECKED_HEADER = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)  # PEP 552


def is_current(installed: Path) -> bool:
    """Whether that copy is this agent, compiled for this Python."""
    return installed.exists() and installed.read_bytes().endswith(_stamp())


def with_bytecode(installed: Path) -> bytes:
    """Python would compile a zipapp's source at every start. Another version of it falls back to doing so."""
    if is_current(installed):
        return installed.read_bytes()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, source in _sources().items():
            bytecode = marshal.dumps(compile(source, name, "exec", dont_inherit=True))
            archive.writestr(zipfile.ZipInfo(name), source)
            archive.writestr(zipfile.ZipInfo(f"{name}c"), UNCHECKED_HEADER + bytecode)
        archive.comment = _stamp()
    return buffer.getvalue()


def on_disk(installed: Path) -> Path:
    """This agent's own file or, when it runs from memory, the installed one."""
    own = Path(__file__).parent.parent
    return installed if own.is_relative_to("/proc") else own


def command(archive: Path, *words: str) -> list[str]:
    return [sys.executable, "-I", str(archive), *words]


@cache
def _sources() -> dict[str, bytes]:
    with zipfile.ZipFile(Path(__file__).parent.parent) as own:
        return {name: own.read(name) for name in own.namelist() if name.endswith(".py")}


def digest_of(sources: Mapping[str, bytes]) -> str:
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()


def _stamp() -> bytes:
    return (digest_of(_sources()) + MAGIC_NUMBER.hex()).encode()
