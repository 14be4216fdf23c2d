"""Running programs on a host as the login or as root. A sudo password travels only on standard input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from llamawright.agent.errors import Failure
from llamawright.lazy import lazy
from llamawright.remote.runner import Process, Runner

PROBE = '[ "$(id -u)" = 0 ] && exit 0; command -v sudo >/dev/null || exit 12; sudo -n -k true && exit 10; exit 11'
IS_ROOT, SUDO_IS_FREE, SUDO_ASKS = 0, 10, 11


@dataclass(frozen=True)
class Elevation:
    prefix: tuple[str, ...] = ()
    preamble: bytes = field(default=b"", repr=False)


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
        return _to_the_end(self.start(["sh", "-c", f"exec 2>&1\n{script}"], as_root), on_line)

    @lazy
    def _elevation(self) -> Elevation | None:
        status = _to_the_end(self.runner.start(["sh", "-c", PROBE]))
        if status in (IS_ROOT, SUDO_IS_FREE):
            return Elevation(("sudo", "-n", "-H", "--") if status == SUDO_IS_FREE else ())
        password = self._sudo_password() if status == SUDO_ASKS else None
        if not password:
            return None
        # -k, so that sudo always reads the password and never leaves it for the program.
        elevation = Elevation(("sudo", "-S", "-k", "-H", "-p", "", "--"), f"{password}\n".encode())
        if _to_the_end(self._start(["true"], elevation)):
            raise Failure(
                "sudo refused the password, or the login may not use sudo.", "Try again, or use `scope: user`."
            )
        return elevation

    def _start(self, argv: Sequence[str], elevation: Elevation) -> Process:
        process = self.runner.start([*elevation.prefix, *argv])
        if elevation.preamble:
            process.send(elevation.preamble)
        return process


def _to_the_end(process: Process, on_line: Callable[[str], None] = lambda line: None) -> int:
    try:
        process.end_input()
        while line := process.read_line():
            on_line(line.decode(errors="replace").rstrip("\n"))
        return process.finish()[0]
    finally:
        process.abandon()
