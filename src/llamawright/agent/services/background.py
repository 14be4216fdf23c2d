"""Servers as plain background processes, for containers and other hosts with no systemd."""

import fcntl
import os
import shlex
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import Failure
from ..spec.request import Setup
from ..store.layout import Layout
from ..store.programs import DOOR, LOADER, TRIALS
from ..system import accounts, archive, locks, priority
from ..system.clock import wait_until
from ..system.files import MIB
from .supervisor import GRACE_SECONDS, Condition, Supervisor

LOG_LIMIT = 16 * MIB
# Each signal, and the seconds to wait after it.
KILL = (signal.SIGKILL, 120)
STOP_SIGNALS = ((signal.SIGTERM, GRACE_SECONDS), (signal.SIGTERM, 10), KILL)


class Background(Supervisor):
    """A server inherits a lock on its pid file, so a reused pid is never mistaken for it."""

    def __init__(self, layout: Layout, setup: Setup) -> None:
        super().__init__(layout, setup)
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, service: str) -> None:
        if self.pid(service):
            return
        account = self._account_of(service)
        nice = self.nice
        log = self.layout.log(service)
        self.trim_log(service)
        starting = self.layout.run / f"{service}.starting"
        with starting.open("wb") as pid_file, log.open("ab") as output:
            fcntl.flock(pid_file, fcntl.LOCK_EX)

            def enter() -> None:
                # The pid goes in the file's name, which works on a full disk.
                starting.rename(self.layout.run / f"{service}.{os.getpid()}.pid")
                if service in TRIALS:
                    accounts.be_first_to_go()
                priority.take(nice)
                accounts.become(account)

            self._children[service] = subprocess.Popen(
                archive.command(self.layout.agent, "launch", service),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[pid_file.fileno()],
                start_new_session=True,
                preexec_fn=enter,
            )

    def stop(self, service: str) -> None:
        self._end(service, STOP_SIGNALS)

    def restart(self, service: str) -> None:
        self._end(service, [KILL])
        self.start(service)

    def _end(self, service: str, signals: Sequence[tuple[int, float]]) -> None:
        for stop_signal, patience in signals:
            if pid := self.pid(service):
                with suppress(ProcessLookupError):
                    os.killpg(pid, stop_signal)
                    os.killpg(pid, signal.SIGCONT)  # as systemd does, in case it is frozen
                wait_until(lambda: not self.pid(service), patience, 0.01)
        if self.pid(service):
            raise Failure(
                f"{service} cannot be killed: it is stuck in the kernel.", "Reboot the host."
            )
        if child := self._children.pop(service, None):
            child.wait()
        self._remove_pid_files(service)

    def pid(self, service: str) -> int | None:
        for path in self._pid_files(service):
            if locks.is_held(path):
                return int(path.name.split(".")[1])
        return None

    def exit_status(self, service: str) -> int | None:
        return self._children[service].poll() if service in self._children else None

    def condition(self, service: str) -> Condition:
        if child := self._children.get(service):
            child.poll()  # or one that has ended would stay a zombie
        pid = self.pid(service)
        # Only `stop` removes pid files, so each that is left unlocked tells of a crash.
        crashes = sum(1 for path in self._pid_files(service) if not locks.is_held(path))
        return Condition(pid, crashes)

    def trim_log(self, service: str) -> None:
        """Copy the log and empty it, since the server keeps it open."""
        log = self.layout.log(service)
        with suppress(OSError):
            if log.stat().st_size <= LOG_LIMIT:
                return
            with suppress(OSError), log.open("rb") as file:
                file.seek(-LOG_LIMIT, os.SEEK_END)
                log.with_suffix(".old").write_bytes(file.read())
            os.truncate(log, 0)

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
            preexec_fn=priority.give_up_the_lead,
            check=True,
        )

    def forget(self, service: str) -> None:
        self.stop(service)

    def _account_of(self, service: str) -> accounts.Account:
        if service == LOADER:  # which starts servers, as the watch does
            return None
        name = accounts.DOOR_ACCOUNT if service == DOOR else accounts.SERVER_ACCOUNT
        return accounts.for_scope(name, self.setup.scope)

    def _remove_pid_files(self, service: str) -> None:
        for path in self._pid_files(service):
            path.unlink(missing_ok=True)

    def _pid_files(self, service: str) -> list[Path]:
        run, start = self.layout.run, f"{service}."
        names = os.listdir(run) if run.is_dir() else []  # noqa: PTH208  a glob takes ten times as long
        return [run / name for name in names if name.startswith(start) and name.endswith(".pid")]
