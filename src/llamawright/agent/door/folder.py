"""The door's files. nginx runs in their folder, so its settings hold no path of the user's."""

import os
from dataclasses import dataclass
from pathlib import Path

from ..store.layout import Layout
from ..system.accounts import Account

CONFIG = "nginx.conf"
SCRIPT = "door.js"
ROUTES = "routes.json"
CERTIFICATE = "tls.pem"
KEEPER_SOCKET = "keeper.sock"
OWN = "own"  # all that nginx may write
CONTROL_SOCKET = f"{OWN}/control.sock"
IDLE_SOCKET = f"{OWN}/idle.sock"
PID_FILE = f"{OWN}/nginx.pid"


@dataclass(frozen=True)
class Folder:
    path: Path

    @staticmethod
    def of(layout: Layout) -> "Folder":
        return Folder(layout.door_folder)

    @property
    def held(self) -> Path:
        """A file for each reason to keep new requests from a server."""
        return self.path / "held"

    @property
    def used(self) -> Path:
        """A file for each server, touched as a request begins and ends."""
        return self.path / OWN / "used"

    @property
    def samples(self) -> Path:
        return self.path / OWN / "samples"

    @property
    def is_whole(self) -> bool:
        return all(folder.is_dir() for folder in (self.held, self.used, self.samples))

    def make(self, account: Account) -> None:
        ours = (self.path, self.held)
        for folder in (*ours, self.path / OWN, self.used, self.samples):
            folder.mkdir(0o750, exist_ok=True)
            if account:
                owner = -1 if folder in ours else account.pw_uid
                os.lchown(folder, owner, account.pw_gid)
