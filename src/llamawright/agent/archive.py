"""The agent's own zipapp: the bytes that it is running from, and how to run a copy."""

import sys
from pathlib import Path


def own_bytes() -> bytes:
    return Path(__file__).parent.parent.read_bytes()


def command(archive: Path, *words: str) -> list[str]:
    return [sys.executable, "-I", str(archive), *words]
