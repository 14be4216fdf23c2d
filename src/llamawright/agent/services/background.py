"""Servers as plain background processes, for containers and other hosts with no systemd."""

import fcntl
import os
import shlex
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from .. import archive
from ..launcher import TRIAL
from ..layout import Layout
from ..request import Setup
from ..system import accounts, locks
from ..system.files import MIB
from ..system.waiting import wait_until
from .supervisor import GRACE_SECONDS, Supervisor

LOG_LIMIT = 16 * MIB
# Each signal, and the seconds to wait after it.
STOP_SIGNALS = ((signal.SIGTERM, GRACE_SECONDS), (signal.SIGTERM, 10), (signal.SIGKILL, 120))


class Background(Supervisor):
    """A server inherits a lock on its pid file, so a reused pid is never mistaken for it."""

    def __init__(self, layout: Layout, setup: Setup) -> None:
        super().__init__(layout, setup)
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, slot: str) -> None:
        if self.pid(slot):
            return
        account = accounts.for_scope(accounts.SERVER_ACCOUNT, self.setup.scope)
        log = self.layout.log(slot)
        if log.exists() and log.stat().st_size > LOG_LIMIT:
            log.replace(log.with_suffix(".old"))
        self._remove_pid_files(slot)
        starting = self.layout.run / f"{slot}.starting"
        with starting.open("wb") as pid_file, log.open("ab") as output:
            fcntl.flock(pid_file, fcntl.LOCK_EX)

            def enter() -> None:
                # The pid goes in the file's name, which works on a full disk.
                starting.rename(self.layout.run / f"{slot}.{os.getpid()}.pid")
                if slot == TRIAL:
                    accounts.be_first_to_go()
                accounts.become(account)

            self._children[slot] = subprocess.Popen(
                archive.command(self.layout.agent, "launch", slot),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[pid_file.fileno()],
                start_new_session=True,
                preexec_fn=enter,
            )

    def stop(self, slot: str) -> None:
        for stop_signal, patience in STOP_SIGNALS:
            if pid := self.pid(slot):
                with suppress(ProcessLookupError):
                    os.killpg(pid, stop_signal)
                wait_until(lambda: not self.pid(slot), patience, 0.01)
        if child := self._children.pop(slot, None):
            child.wait()
        self._remove_pid_files(slot)

    def pid(self, slot: str) -> int | None:
        for path in self._pid_files(slot):
            if locks.is_held(path):
                return int(path.name.split(".")[1])
        return None

    def exit_status(self, slot: str) -> int | None:
        return self._children[slot].poll() if slot in self._children else None

    def watch_for_crashes(self, slot: str) -> Callable[[], int]:
        def watch() -> int:
            # `stop` removes the pid file, so one that is left behind unlocked means a crash.
            crashed = self._pid_files(slot) and not self.pid(slot)
            return 1 if crashed else 0

        return watch

    def detach(
        self, name: str, argv: Sequence[str], afterwards: Sequence[str] = (), yielding: bool = True
    ) -> None:
        script = f"({shlex.join(argv)}; {shlex.join(afterwards) or ':'}) &"
        subprocess.run(
            ["/bin/sh", "-c", script],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            check=True,
        )

    def forget(self, slot: str) -> None:
        self.stop(slot)

    def _remove_pid_files(self, slot: str) -> None:
        for path in self._pid_files(slot):
            path.unlink(missing_ok=True)

    def _pid_files(self, slot: str) -> list[Path]:
        return list(self.layout.run.glob(f"{slot}.*.pid"))
