"""Running programs on a host, as the login or as root.

A sudo password travels only on standard input.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from llamawright.agent.errors import Failure
from llamawright.lazy import lazy
from llamawright.remote.runner import Process, Runner

IS_ROOT = 0
SUDO_IS_FREE = 10
SUDO_ASKS = 11
NO_SUDO = 12
PROBE = (
    f'[ "$(id -u)" = 0 ] && exit {IS_ROOT}; '
    f"command -v sudo >/dev/null || exit {NO_SUDO}; "
    f"sudo -n -k true && exit {SUDO_IS_FREE}; "
    f"exit {SUDO_ASKS}"
)


@dataclass(frozen=True)
class Elevation:
    """How a program is started as root."""

    prefix: tuple[str, ...] = ()  # before its arguments
    preamble: bytes = field(default=b"", repr=False)  # before its input


class Shell:
    def __init__(self, runner: Runner, sudo_password: Callable[[], str | None]) -> None:
        self.runner = runner
        self._sudo_password = sudo_password

    @property
    def can_be_root(self) -> bool:
        return self._elevation is not None

    def start(self, argv: Sequence[str], as_root: bool) -> Process:
        elevation = self._elevation if as_root else Elevation()
        if elevation is None:
            raise Failure(
                "This needs root on the host, and the login cannot use sudo without a password.",
                "Run it in a terminal, set `sudo_password`, or use `scope: user`.",
            )
        return self._start(argv, elevation)

    def run(self, script: str, as_root: bool, on_line: Callable[[str], None]) -> int:
        """Run a script, pass on each line of its output and errors, and return its exit status."""
        process = self.start(["sh", "-c", f"exec 2>&1\n{script}"], as_root)
        return _exit_status_of(process, on_line)

    def number(self, script: str, purpose: str) -> int:
        """Run a script as the login, and return the number that it prints last."""
        lines = [""]
        status = self.run(script, as_root=False, on_line=lines.append)
        if status != 0 or not lines[-1].isdecimal():
            raise Failure(f"Cannot {purpose}: {lines[-1] or f'the status was {status}'}")
        return int(lines[-1])

    @lazy
    def _elevation(self) -> Elevation | None:
        """Find out how the login becomes root. None if it cannot."""
        status = _exit_status_of(self.runner.start(["sh", "-c", PROBE]))
        if status == IS_ROOT:
            return Elevation()
        if status == SUDO_IS_FREE:
            return Elevation(prefix=("sudo", "-n", "-H", "--"))
        if status == SUDO_ASKS:
            return self._elevation_by_password()
        return None

    def _elevation_by_password(self) -> Elevation | None:
        password = self._sudo_password()
        if not password:
            return None
        elevation = Elevation(
            # -k, so that sudo always reads the password and never leaves it for the program.
            prefix=("sudo", "-S", "-k", "-H", "-p", "", "--"),
            preamble=f"{password}\n".encode(),
        )
        if _exit_status_of(self._start(["true"], elevation)) != 0:
            raise Failure(
                "sudo refused the password, or the login may not use sudo.",
                "Try again, or use `scope: user`.",
            )
        return elevation

    def _start(self, argv: Sequence[str], elevation: Elevation) -> Process:
        process = self.runner.start([*elevation.prefix, *argv])
        if elevation.preamble:
            process.send(elevation.preamble)
        return process


def _exit_status_of(process: Process, on_line: Callable[[str], None] = lambda line: None) -> int:
    """Give a process no more input, and read its output to the end."""
    try:
        process.end_input()
        while line := process.read_line():
            on_line(line.decode(errors="replace").rstrip("\n"))
        status, _ = process.finish()
        return status
    finally:
        process.abandon()
