"""A control group for one boot of a guest. Guests that shared one would manage each other's services."""

import time
from pathlib import Path

MOUNT = Path("/sys/fs/cgroup")


class Cgroup:
    def __init__(self, name: str) -> None:
        pure_v2 = (MOUNT / "cgroup.controllers").exists()
        self._folders = [MOUNT / name] if pure_v2 else [MOUNT / "unified" / name, MOUNT / "systemd" / name]
        for folder in self._folders:
            folder.mkdir()

    def wrap(self, command: list[str]) -> list[str]:
        """Return a command that joins the group and then becomes `command`."""
        joins = "".join(f"echo $$ > {folder}/cgroup.procs && " for folder in self._folders)
        return ["sh", "-c", f'{joins}exec "$@"', "sh", *command]

    def remove(self) -> None:
        """Kill whatever is left in the group, and delete it with the groups that the guest made inside."""
        unified = self._folders[0]
        (unified / "cgroup.kill").write_text("1")
        deadline = time.monotonic() + 30  # after which rmdir reports the group as busy
        while "populated 1" in (unified / "cgroup.events").read_text() and time.monotonic() < deadline:
            time.sleep(0.01)
        for folder in self._folders:
            for group in sorted(folder.glob("**/"), reverse=True):
                group.rmdir()
