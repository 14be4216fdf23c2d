"""The door's files. It runs in their folder, since a socket's path may have only 108 bytes."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the door's own archive has neither
    from ..store.layout import Layout
    from ..system.accounts import Account

ROUTES = "routes.json"
CERTIFICATE = "tls.pem"
LOADER_SOCKET = "loader.sock"
OWN = "own"  # all that the door may write
CONTROL_SOCKET = f"{OWN}/door.sock"


@dataclass(frozen=True)
class Folder:
    path: Path

    @staticmethod
    def of(layout: "Layout") -> "Folder":
        return Folder(layout.door_folder)

    @property
    def held(self) -> Path:
        """A file for each reason to keep new requests from a server."""
        return self.path / "held"

    @property
    def own(self) -> Path:
        """Root only looks at the times of these files, and leaves all else to their account."""
        return self.path / OWN

    @property
    def used(self) -> Path:
        """A file for each server, touched as a request begins and ends."""
        return self.own / "used"

    @property
    def resent(self) -> Path:
        """A file for each server that has been sent again a request on which it died."""
        return self.own / "resent"

    @property
    def samples(self) -> Path:
        return self.own / "samples"

    @property
    def is_whole(self) -> bool:
        return self.held.is_dir() and self.own.is_dir()

    def holds_on(self, name: str) -> list[int | None]:
        """For each hold, give the port of its detour, or None if requests are to wait."""
        parts = [path.name.split(".") for path in self.held.iterdir()]
        return [int(each[2]) if each[2:] else None for each in parts if each[0] == name]

    def make(self, account: "Account") -> None:
        for folder in (self.path, self.held, self.own):
            folder.mkdir(0o750, exist_ok=True)
            if account:
                os.lchown(folder, account.pw_uid if folder == self.own else -1, account.pw_gid)
