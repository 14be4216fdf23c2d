"""The agent's own zipapp: making a copy that starts quickly, and running one.

A copy's zip comment is the digest of its sources. If it has bytecode, that Python's magic number
follows.
"""

import hashlib
import io
import marshal
import os
import sys
import zipfile
from collections.abc import Callable, Mapping
from functools import cache
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from types import CodeType

UNCHECKED_HEADER = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)  # PEP 552
MAGIC = MAGIC_NUMBER.hex()
DIGEST_LENGTH = 64
LAST_RECORD = b"PK\x05\x06"  # of a zip file
LAST_RECORDS_FIELDS = 18  # bytes, before the comment
OWN_FILE = Path(__file__).parents[2]
# The door and its libraries, as a compressed zipapp. The digest counts it by its own digest.
DOOR = "door.zip"
DOOR_DIGEST = "door.digest"
OWN_PROCESS = "/proc/self"


def digest_of(sources: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256()
    for name in sorted(sources.keys() - {DOOR}):
        digest.update(f"{name}\0{len(sources[name])}\0".encode())
        digest.update(sources[name])
    return digest.hexdigest()


def compiled(name: str, source: bytes) -> CodeType:
    return compile(source, name, "exec", dont_inherit=True)


def pack(
    sources: Mapping[str, bytes], code_of: Callable[[str, bytes], CodeType] | None = None
) -> bytes:
    """Make a zipapp, with bytecode if `code_of` is given. Uncompressed: a Python may lack zlib."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, source in sources.items():
            archive.writestr(zipfile.ZipInfo(name), source)
            if code_of and name.endswith(".py"):
                bytecode = marshal.dumps(code_of(name, source))
                archive.writestr(zipfile.ZipInfo(f"{name}c"), UNCHECKED_HEADER + bytecode)
        archive.comment = (digest_of(sources) + (MAGIC if code_of else "")).encode()
    return buffer.getvalue()


def is_current(installed: Path) -> bool:
    """Whether that copy is this agent, compiled for this Python."""
    return installed.exists() and _end_of(installed).endswith(_stamp())


def with_bytecode(installed: Path) -> bytes:
    """Return this agent with bytecode for this Python, compiling it only if no copy has that.

    Python would compile a zipapp's source at every start. Another version falls back to doing so.
    """
    for copy in (installed, OWN_FILE):
        if is_current(copy):
            return copy.read_bytes()
    with zipfile.ZipFile(OWN_FILE) as own:
        sources = {name: own.read(name) for name in own.namelist() if not name.endswith(".pyc")}
    return pack(sources, compiled)


@cache
def door_name() -> str:
    """Name the door's archive by all that it is made of."""
    with zipfile.ZipFile(OWN_FILE) as own:
        return f"door-{own.read(DOOR_DIGEST)[:16].decode()}-{MAGIC}.pyz"


def door_with_bytecode() -> bytes:
    with zipfile.ZipFile(OWN_FILE) as own, zipfile.ZipFile(io.BytesIO(own.read(DOOR))) as door:
        return pack({name: door.read(name) for name in door.namelist()}, compiled)


def own_file_for_others() -> Path:
    """Name this agent's file so that another process can run it, for as long as this one lives."""
    if OWN_FILE.is_relative_to(OWN_PROCESS):  # it runs from memory
        return Path(f"/proc/{os.getpid()}") / OWN_FILE.relative_to(OWN_PROCESS)
    return OWN_FILE


def command(archive: Path, *words: str) -> list[str]:
    return [sys.executable, "-I", str(archive), *words]


@cache
def _stamp() -> bytes:
    comment = _end_of(OWN_FILE).rpartition(LAST_RECORD)[2][LAST_RECORDS_FIELDS:]
    return comment[:DIGEST_LENGTH] + MAGIC.encode()


def _end_of(archive: Path) -> bytes:
    """Read as far back as the comment's record. Each look asks, and the rest is megabytes."""
    length = len(LAST_RECORD) + LAST_RECORDS_FIELDS + DIGEST_LENGTH + len(MAGIC)
    with archive.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - length))
        return file.read()
