"""The engine's repository, and the compiler that turns its commits into tiny binaries."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from llamawright.agent.builds.cmake import TARGETS
from llamawright.agent.errors import Failure
from tests.year.clock import DAY, NEW_YEAR

FAILS_IN_SERVICE = ("crashes in service", "hangs in service", "errs in service", "errs once proved")
FLAWS = ("slow", "garbled", "does not compile", "does not start", *FAILS_IN_SERVICE)
COMPILE_SECONDS = 90
BUILD_OPTION = "YEAR_OPTION"  # a CMake option that the binary remembers


@dataclass(frozen=True)
class Commit:
    id: str
    flaw: str | None
    date: float


class Upstream:
    """It stands in for the agent's `Clone`. Each commit mends the flaw of the one before."""

    def __init__(self, clock):
        self.clock = clock
        self.commits = []
        self.is_reachable = True
        self.asked_at = 0.0
        self._fetched = 0
        self.commit(None, age=30 * DAY)

    def commit(self, flaw, age=0):
        name = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits.append(Commit(name, flaw, NEW_YEAR + self.clock.now - age))

    def newest(self, ref, release_tags, age, current):
        self._fetch()
        allowed = [
            commit.id
            for commit in self.commits
            if not age or commit.date <= self.clock.time() - age or commit.id == current
        ]
        if not allowed:
            raise Failure("No commit is old enough yet.")
        return allowed[-1]

    def check_out(self, name, folder):
        if name not in [commit.id for commit in self.commits[: self._fetched]]:
            self._fetch()
        (flaw,) = [commit.flaw for commit in self.commits if commit.id == name]
        folder.mkdir(exist_ok=True)
        (folder / "CMakeLists.txt").write_text(json.dumps({"commit": name, "flaw": flaw}))
        return name[:9]

    def _fetch(self):
        self.asked_at = self.clock.now
        if not self.is_reachable:
            raise Failure("Cannot fetch the engine's source.")
        self._fetched = len(self.commits)


def cmake(machine, words):
    """Return its exit status and its output."""
    try:
        if words[0] == "-S":
            return _configure(machine, Path(words[1]), Path(words[3]), words)
        machine.wait(COMPILE_SECONDS)
        return _compile(Path(words[1]))
    except OSError as error:
        return 1, f"error: {error.strerror}"


def _configure(machine, source, folder, words):
    program = json.loads((source / "CMakeLists.txt").read_text())
    program["cpu_flags"] = sorted(machine.cpu_flags)
    program["option"] = next(word.partition("=")[2] for word in words if word.startswith(f"-D{BUILD_OPTION}"))
    (folder / "bin").mkdir(parents=True, exist_ok=True)
    (folder / "program").write_text(json.dumps(program))
    return 0, ""


def _compile(folder):
    program = (folder / "program").read_text()
    if json.loads(program)["flaw"] == "does not compile":
        return 1, "ggml.c:1:1: error: expected a declaration"
    for target in TARGETS:
        (folder / "bin" / target).write_text(program)
    return 0, ""
