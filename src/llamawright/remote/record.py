"""What the controller keeps about a host: its SSH key and pin, API keys, and a few notes."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from llamawright.agent import codec
from llamawright.agent.layout import user_data_folder
from llamawright.agent.request import Served
from llamawright.agent.spec import FilePart, Scope
from llamawright.agent.state import FORMAT, read_versioned
from llamawright.agent.system.files import read_text, replace_file


@dataclass(frozen=True)
class Hashed:
    part: FilePart
    modified: int


@dataclass
class Notes:
    format: int = FORMAT
    scope: Scope | None = None  # set once the host has been provisioned
    ssh: str | None = None  # the login that the scope was chosen for
    vm: str | None = None  # the identity of the VM that the pin belongs to
    vmid: int | None = None
    address: str | None = None  # where that VM last answered
    new_host_keys: bool = False  # we changed something that makes cloud-init replace them
    agent: str = ""  # where the host has it, with its bytecode
    served: dict[str, Served] = field(default_factory=dict)  # when the host last answered, in case it is lost
    uploads: dict[str, Hashed] = field(default_factory=dict)  # by path, so that a model is hashed only once


class Record:
    def __init__(self, name: str) -> None:
        self.folder = user_data_folder() / "controller" / name
        self.pins = self.folder / "known_hosts"
        self.ssh_key = self.folder / "id_ed25519"
        notes = self.folder / "notes.json"
        self.notes = codec.decode(Notes, read_versioned(notes)) if notes.exists() else Notes()

    @property
    def provisioned(self) -> bool:
        return self.notes.scope is not None

    def save(self) -> None:
        self._write("notes.json", codec.dumps(self.notes, indent=1))

    def header_file(self, server: str, key: str) -> Path:
        """For `curl -H @FILE`, which keeps the key out of the process list and the shell's history."""
        return self._write(f"{server}.header", f"Authorization: Bearer {key}\n")

    def saved_key(self, server: str) -> str | None:
        return read_text(self.folder / f"{server}.header").strip().rpartition(" ")[2] or None

    def public_key(self) -> str:
        from cryptography.hazmat.primitives import serialization as s
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        if not self.ssh_key.exists():
            made = Ed25519PrivateKey.generate().private_bytes(s.Encoding.PEM, s.PrivateFormat.OpenSSH, s.NoEncryption())
            self._write(self.ssh_key.name, made.decode())
        public = s.load_ssh_private_key(self.ssh_key.read_bytes(), None).public_key()
        return f"{public.public_bytes(s.Encoding.OpenSSH, s.PublicFormat.OpenSSH).decode()} llamawright"

    def forget(self) -> None:
        if self.folder.exists():
            shutil.rmtree(self.folder)

    def _write(self, name: str, text: str) -> Path:
        path = self.folder / name
        if read_text(path) != text:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            replace_file(path, text, 0o600)
        return path
