"""The one door to other programs. Commands are argument lists, never shell text."""

import re
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ..errors import Failure
from .clock import Expired, alarm
from .debug_log import log
from .files import last_lines

Argv = Sequence[str | Path]
NOT_FOUND = 127
TIMED_OUT = 124
LONGEST_SILENCE = 3 * 3600  # a hung command would hold the host's lock for ever
# Programs whose arguments are ours alone. Any other may be given a secret from the host file.
LOGGED_IN_FULL = {"systemctl", "systemd-run", "journalctl", "apt-get", "ss", "useradd", "userdel"}
# Words that say what git or pip is doing, and are safe to log whoever wrote them.
SUBCOMMANDS = {"init", "fetch", "checkout", "clean", "describe", "log", "rev-parse", "install"}
FLAG_NAME = re.compile(r"--[a-z][a-z-]*(?==|$)|-[a-z]{1,4}$|-D[A-Z_0-9]+(?==)")
SYSTEMD_IS_AWAY = re.compile(
    r"Failed to .*(Connection (refused|reset)|endpoint is not connected|disconnected from message)"
)
TRIES_OF_SYSTEMD = 60
SECONDS_BETWEEN_TRIES = 0.25


class CommandFailed(Failure):
    """A program ended badly. `output` is all that it printed."""

    def __init__(self, cause: str, fix: str, output: str) -> None:
        super().__init__(cause, fix)
        self.output = output


@dataclass(frozen=True)
class Finished:
    argv: Argv
    status: int
    output: str  # both streams

    @property
    def ok(self) -> bool:
        return self.status == 0

    def check(self, what: str, fix: str = "") -> str:
        if not self.ok:
            command = shlex.join(str(word) for word in self.argv)
            last_words = last_lines(self.output, 12)
            cause = f"{what}: `{command}` {ending(self.status)}.\n{last_words}"
            raise CommandFailed(cause, fix, self.output)
        return self.output


def ending(status: int) -> str:
    if status < 0:
        return f"was killed by {signal.Signals(-status).name}"
    return "took too long" if status == TIMED_OUT else f"ended with status {status}"


def run(
    argv: Argv,
    *,
    timeout: float = 60,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> Finished:
    began = time.monotonic()
    finished = _run(argv, timeout, env, cwd)
    _log_end(finished, began)
    return finished


def _run(argv: Argv, timeout: float, env: Mapping[str, str] | None, cwd: Path | None) -> Finished:
    try:
        result = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=timeout,
            env=env,
            cwd=cwd,
        )
    except subprocess.TimeoutExpired as expired:
        return Finished(argv, TIMED_OUT, (expired.output or b"").decode(errors="replace"))
    except OSError as error:
        return Finished(argv, NOT_FOUND, str(error))
    return Finished(argv, result.returncode, result.stdout.decode(errors="replace"))


def ask_systemd(argv: Argv) -> Finished:
    """Run systemctl or the like. An upgrade of libc restarts systemd, which is deaf meanwhile."""
    for _ in range(TRIES_OF_SYSTEMD):
        finished = run(argv, timeout=180)
        if finished.ok or not SYSTEMD_IS_AWAY.search(finished.output):
            break
        time.sleep(SECONDS_BETWEEN_TRIES)
    return finished


def output_of(argv: Argv) -> str:
    """Return what a probe prints, or nothing if it is missing or fails."""
    finished = run(argv)
    return finished.output.strip() if finished.ok else ""


def stream(
    argv: Argv, on_line: Callable[[str], None], env: Mapping[str, str] | None = None
) -> Finished:
    """Run a long command, and hand over each line as it comes."""
    log.debug("running %s", without_values(argv))
    began = time.monotonic()
    lines = []
    with subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=env,
        errors="replace",
    ) as process:
        assert process.stdout
        try:
            while line := _next_line(process.stdout):
                lines.append(line)
                on_line(line.rstrip())
        except Expired:
            process.kill()
            hours = LONGEST_SILENCE // 3600
            cause = f"{argv[0]} printed nothing for {hours} hours, and was stopped."
            raise Failure(cause) from None
    finished = Finished(argv, process.returncode, "".join(lines))
    _log_end(finished, began)
    return finished


def without_values(argv: Argv) -> str:
    """Spell a command for the debug log, leaving out any value that may be secret."""
    program, *words = map(str, argv)
    if program in LOGGED_IN_FULL:
        return shlex.join([program, *words])
    return " ".join([program, *map(_without_value, words)])


def _without_value(word: str) -> str:
    if word in SUBCOMMANDS:
        return word
    flag = FLAG_NAME.match(word)
    return flag[0] if flag else "_"


def _log_end(finished: Finished, began: float) -> None:
    seconds = time.monotonic() - began
    log.debug("%s: status %d in %.2f s", without_values(finished.argv), finished.status, seconds)


def _next_line(output: IO[str]) -> str:
    with alarm(LONGEST_SILENCE):
        return output.readline()
