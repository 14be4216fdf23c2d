"""The servers' API keys."""

import secrets
from collections.abc import Sequence
from pathlib import Path

from ..host import Host
from ..store.state import Generation
from ..system.files import read_text, replace_private_file


def ensure_key(host: Host, name: str, key: str | None = None) -> Path:
    """Return the server's key file, first giving it `key` or a new one if it has none."""
    path = host.layout.keys / name
    if not read_text(path).strip():  # an empty key file would switch authentication off
        write_keys(host, path, [key or secrets.token_hex(24)])
    return path


def write_keys(host: Host, path: Path, keys: Sequence[str]) -> None:
    replace_private_file(path, "".join(f"{key}\n" for key in keys), host.server_group)


def api_key_of(generation: Generation) -> str | None:
    if generation.key_file is None:
        return None
    return read_text(generation.key_file).strip().partition("\n")[0]
