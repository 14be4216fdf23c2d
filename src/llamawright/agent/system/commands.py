"""The one door to other programs. Commands are argument lists, never shell text."""

import shlex
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ..errors import Failure
from .alarm import Expired, alarm
from .files import last_lines

Argv = Sequence[str | Path]
NOT_FOUND, TIMED_OUT = 127, 124
LONGEST_SILENCE = 3 * 3600  # a hung command would hold the host's lock for ever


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
            raise Failure(f"{what}: `{command}` {ending(self.status)}.\n{last_lines(self.output, 12)}", fix)
        return self.output


def ending(status: int) -> str:
    if status < 0:
        return f"was killed by {signal.Signals(-status).name}"
    return "took too long" if status == TIMED_OUT else f"ended with status {status}"


def run(argv: Argv, *, timeout: float = 60, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> Finished:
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


def output_of(argv: Argv) -> str:
    """What a probe prints, or nothing if it is missing or fails."""
    finished = run(argv)
    return finished.output.strip() if finished.ok else ""


def stream(argv: Argv, on_line: Callable[[str], None], env: Mapping[str, str] | None = None) -> Finished:
    """For long commands: each line is handed over as it comes."""
    lines = []
    with subprocess.Popen(
        argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=env, errors="replace"
    ) as process:
        assert process.stdout
        try:
            while line := _next_line(process.stdout):
                lines.append(line)
                on_line(line.rstrip())
        except Expired:
            process.kill()
            raise Failure(f"{argv[0]} printed nothing for {LONGEST_SILENCE // 3600} hours, and was stopped.") from None
    return Finished(argv, process.returncode, "".join(lines))


def _next_line(output: IO[str]) -> str:
    with alarm(LONGEST_SILENCE):
        return output.readline()
