"""What the controller keeps about a host: its SSH key and pin, API keys, and a few notes."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from llamawright.agent.spec import FilePart, Scope
from llamawright.agent.spec.door_spec import USUAL_KEY
from llamawright.agent.spec.request import FORMAT, Served
from llamawright.agent.store import codec
from llamawright.agent.store.layout import user_data_folder
from llamawright.agent.store.stored import read_versioned
from llamawright.agent.system.files import read_text, replace_file

NOTES_FILE = "notes.json"


def door_key_file(name: str) -> str:
    """Return what stands in place of a server's name, which cannot begin so."""
    return "_door" if name == USUAL_KEY else f"_door-{name}"


@dataclass(frozen=True)
class Hashed:
    """A file on the controller, with its hash as of that time of modification."""

    part: FilePart
    modified: int


@dataclass
class Growth:
    """A guest's sizes before its disk was grown, in MiB."""

    disk: float
    file_system: float | None = None


@dataclass
class Notes:
    format: int = FORMAT
    scope: Scope | None = None  # set once the host has been provisioned
    ssh: str | None = None  # the login that the scope was chosen for
    vm: str | None = None  # the identity of the VM that the pin belongs to
    vmid: int | None = None
    address: str | None = None  # where that VM last answered
    new_host_keys: bool = False  # we changed something that makes cloud-init replace them
    awaits_first_login: bool = False  # we made it, and a restart cannot yet disturb anybody
    growth: Growth | None = None  # until its file system is seen to have grown too
    instance_id: str | None = None  # cloud-init's, when the keys were pinned
    agent: str = ""  # where the host has it, with its bytecode
    # As of the host's last answer, in case the host is lost.
    served: dict[str, Served] = field(default_factory=dict)
    # By path, so that a model is hashed only once.
    uploads: dict[str, Hashed] = field(default_factory=dict)


def _read_notes(path: Path) -> Notes:
    if not path.exists():
        return Notes()
    return codec.decode(Notes, read_versioned(path))


class Record:
    def __init__(self, name: str) -> None:
        self.folder = user_data_folder() / "controller" / name
        self.pins = self.folder / "known_hosts"
        self.ssh_key = self.folder / "id_ed25519"
        self.notes = _read_notes(self.folder / NOTES_FILE)

    @property
    def provisioned(self) -> bool:
        return self.notes.scope is not None

    def save(self) -> None:
        self._write(NOTES_FILE, codec.dumps(self.notes, indent=1))

    def header_file(self, server: str, key: str) -> Path:
        """Write a server's API key to a file for `curl -H @FILE`.

        That keeps the key out of the process list and the shell's history.
        """
        return self._write(f"{server}.header", f"Authorization: Bearer {key}\n")

    def saved_key(self, server: str) -> str | None:
        """The API key in the server's header file, if there is one."""
        header = read_text(self.folder / f"{server}.header").strip()
        _, _, key = header.rpartition(" ")
        return key or None

    def public_key(self) -> str:
        """Our SSH key for this host, as a line of authorized_keys. It is made on first use."""
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
        from cryptography.hazmat.primitives.serialization import (
            Encoding,
            NoEncryption,
            PrivateFormat,
            PublicFormat,
            load_ssh_private_key,
        )

        if not self.ssh_key.exists():
            new_key = Ed25519PrivateKey.generate()
            pem = new_key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
            self._write(self.ssh_key.name, pem.decode())
        private = load_ssh_private_key(self.ssh_key.read_bytes(), password=None)
        public = private.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
        return f"{public.decode()} llamawright"

    def forget(self) -> None:
        if self.folder.exists():
            shutil.rmtree(self.folder)

    def _write(self, name: str, text: str) -> Path:
        """Write a file that only its owner can read, unless it has that text already."""
        path = self.folder / name
        if read_text(path) != text:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            replace_file(path, text, 0o600)
        return path
