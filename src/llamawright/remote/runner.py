"""All that the controller can do on a host: start a program, write to it, and read from it."""

import os
import re
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from llamawright.agent.errors import Failure

# The distribution's, an administrator's, NixOS's, and the link that uv makes for its default.
LASTING_FOLDERS = ("/usr/bin", "/usr/local/bin", "/run/current-system/sw/bin", "~/.local/bin")
VERSION = re.compile(r"\d\.\d")
# It prints the name that the agent would give itself. A shim's is that of one version.
PROBE = "import json, ssl, sys; assert sys.version_info >= (3, 10); print(sys.executable)"
PROBE_TIMEOUT = 30
EXIT_WAIT = 0.5  # seconds, for a program that was abandoned


@cache
def lasting_python() -> str:
    own = Path(sys.executable).resolve()
    if _is_virtual(own):  # an environment that has a copy in place of a link
        own = Path(getattr(sys, "_base_executable", own)).resolve()
    return str(most_lasting(own))


def most_lasting(own: Path) -> Path:
    """Choose a `python3` that can run the agent or, if there is none, our own interpreter."""
    if not VERSION.search(str(own)):
        return own  # no upgrade renames it
    for folder in (*LASTING_FOLDERS, own.parent):
        python = Path(folder, "python3").expanduser()
        if not _is_virtual(python) and _suits_the_agent(python):
            return python
    return own


def _is_virtual(python: Path) -> bool:
    return os.access(python.parent.parent / "pyvenv.cfg", os.F_OK)


def _suits_the_agent(python: Path) -> bool:
    try:
        probe = subprocess.run(
            [python, "-I", "-S", "-c", PROBE],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PROBE_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return os.fsdecode(probe.stdout).strip() == str(python)


class NotSetUp(Failure):
    """There is no key to log in with, since this controller has not made the guest."""


class Unreachable(Failure):
    """The host does not answer, which for some hosts only means that they are off."""


class ConnectionLost(Failure):
    """The host answered, and then the link broke."""


class Process(ABC):
    @abstractmethod
    def send(self, data: bytes) -> None:
        """Write to its input. Raises OSError if the program has gone."""

    @abstractmethod
    def read_line(self) -> bytes:
        """Read a line of its output. Empty at the end."""

    @abstractmethod
    def end_input(self) -> None: ...

    @abstractmethod
    def finish(self) -> tuple[int, str]:
        """Wait for its exit status and standard error."""

    @abstractmethod
    def abandon(self) -> None:
        """Close our ends of its streams, whether or not it has finished."""


class Runner(ABC):
    address: str  # where the controller reaches the host's servers

    @abstractmethod
    def start(self, argv: Sequence[str]) -> Process: ...

    @abstractmethod
    def python(self, as_root: bool) -> str:
        """The interpreter that runs the agent."""

    @abstractmethod
    def by_hand(self) -> list[str]:
        """What a person puts before a command to run it on the host."""

    @abstractmethod
    def close(self) -> None: ...

    def verify_host_key(self) -> bool:
        """Whether a guest agent confirms the host's SSH key. One that denies it is a failure."""
        return False


class LocalProcess(Process):
    def __init__(self, argv: Sequence[str]) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            # A session of its own, so that Ctrl-C reaches only the controller, as over SSH.
            self._process = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                start_new_session=True,
            )
        except OSError as error:
            raise Failure(f"Cannot run {argv[0]}: {error.strerror}.") from None
        assert self._process.stdin and self._process.stdout
        self._input = self._process.stdin
        self._output = self._process.stdout

    def send(self, data: bytes) -> None:
        self._input.write(data)
        self._input.flush()

    def read_line(self) -> bytes:
        return self._output.readline()

    def end_input(self) -> None:
        with suppress(OSError):
            self._input.close()

    def finish(self) -> tuple[int, str]:
        self.end_input()
        status = self._process.wait()
        self._errors.seek(0)
        return status, self._errors.read().decode(errors="replace")

    def abandon(self) -> None:
        self.end_input()
        self._output.close()
        self._errors.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_WAIT)


class LocalRunner(Runner):
    address = "127.0.0.1"

    def start(self, argv: Sequence[str]) -> Process:
        return LocalProcess(argv)

    def python(self, as_root: bool) -> str:
        # Service accounts cannot reach one in a home folder.
        return "/usr/bin/python3" if as_root else lasting_python()

    def by_hand(self) -> list[str]:
        return []

    def close(self) -> None:
        pass
