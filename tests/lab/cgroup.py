"""Control groups: one for each boot of a guest, which would otherwise manage another's services, and memory limits."""

import re
import time
from contextlib import contextmanager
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


class MemoryLimit:
    def __init__(self, name: str, mebibytes: int) -> None:
        self._is_v2 = (MOUNT / "cgroup.controllers").exists()
        if self._is_v2:
            self.folder = MOUNT / name
        else:  # inside our own, whose limit still holds
            own = re.search(r"^\d+:memory:/(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE)[1]
            self.folder = MOUNT / "memory" / own / name
        self.folder.mkdir()
        (self.folder / ("memory.max" if self._is_v2 else "memory.limit_in_bytes")).write_text(f"{mebibytes}M")

    def wrap(self, command: list[str]) -> list[str]:
        return ["sh", "-c", f'echo $$ > {self.folder}/cgroup.procs && exec "$@"', "sh", *command]

    @property
    def kills(self) -> int:
        events = (self.folder / ("memory.events" if self._is_v2 else "memory.oom_control")).read_text()
        return int(re.search(r"^oom_kill (\d+)", events, re.MULTILINE)[1])


@contextmanager
def memory_limit(name: str, mebibytes: int):
    limit = MemoryLimit(name, mebibytes)
    try:
        yield limit
    finally:
        deadline = time.monotonic() + 30
        while (limit.folder / "cgroup.procs").read_text() and time.monotonic() < deadline:
            time.sleep(0.1)
        limit.folder.rmdir()
