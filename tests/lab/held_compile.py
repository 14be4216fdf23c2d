"""A compile that lasts until the test lets it end."""

import shlex
import shutil

from llamawright.agent.services.supervisor import is_alive
from tests.lab.controller import Controller, eventually


class HeldCompile:
    def __init__(self, host: Controller) -> None:
        self._folder = host.folder / "held"
        self._folder.mkdir()
        here, cmake = shlex.quote(str(self._folder)), shlex.quote(shutil.which("cmake"))
        wait = f"echo $$ >> {here}/begun; while [ -d {here} -a ! -e {here}/go ]; do sleep 0.1; done"
        (self._folder / "cmake").write_text(f'#!/bin/sh\nif [ "$1" = --build ]; then {wait}; fi\nexec {cmake} "$@"\n')
        (self._folder / "cmake").chmod(0o755)
        (self._folder / "begun").touch()
        host.environment["PATH"] = f"{self._folder}:{host.environment['PATH']}"

    def pids(self) -> list[int]:
        """Of every compile so far."""
        return [int(pid) for pid in (self._folder / "begun").read_text().split()]

    def under_way(self, after: int | None = None) -> int:
        """Wait for a compile, other than that one, and return its pid."""
        return eventually(lambda: next((pid for pid in self.pids() if pid != after and is_alive(pid)), None))

    def release(self) -> None:
        (self._folder / "go").touch()
