"""The llama-servers that are running on this machine, whoever started them, as /proc shows them."""

import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from . import accounts, commands
from .files import read_text
from .ports import listening_ports
from .waiting import wait_until

PROGRAM = re.compile(r"(ik[-_])?llama[-_]server[\w.-]*")
SHELLS = ("sh", "bash", "dash", "zsh")
USUAL_PORTS = (8080, 9931)


@dataclass(frozen=True)
class Unit:
    name: str
    user: int | None  # whose manager runs it; None is the system's

    def systemctl(self, *words: str) -> commands.Finished:
        manager = ["--system"] if self.user is None else ["--user"]
        manager += [f"--machine={self.user}@.host"] if self.user not in (None, os.geteuid()) else []
        return commands.run(["systemctl", *manager, *words, "--", self.name], timeout=180)


@dataclass(frozen=True)
class Process:
    """Without root, another user's folder and environment are empty."""

    pid: int
    uid: int
    argv: tuple[str, ...] = field(repr=False)
    folder: str = ""
    environment: dict[str, str] = field(default_factory=dict, repr=False)

    def value_of(self, *flags: str, variable: str = "") -> str | None:
        """The last one given counts."""
        given = [value for flag, value in zip(self.argv, self.argv[1:], strict=False) if _spelt(flag) in flags]
        return given[-1] if given else self.environment.get(variable)

    def has(self, *flags: str) -> bool:
        return any(_spelt(word) in flags for word in self.argv[1:])

    @property
    def program(self) -> str:
        name = self.argv[0]
        if "/" in name:
            return os.path.normpath(Path(self.folder, name))
        return shutil.which(name, path=self.environment.get("PATH")) or _link(self.pid, "exe")

    @property
    def listen(self) -> str:
        given = self.value_of("--host", variable="LLAMA_ARG_HOST") or "localhost"
        return "127.0.0.1" if given == "localhost" else given

    @property
    def port(self) -> int:
        given = self.value_of("--port", variable="LLAMA_ARG_PORT") or ""
        return (
            int(given)
            if given.isdigit()
            else next((p for p in USUAL_PORTS if p in listening_ports(self.pid)), USUAL_PORTS[0])
        )

    @property
    def keys(self) -> list[str]:
        file = self.value_of("--api-key-file")
        lines = self._read_as_itself(Path("/", self.folder, file)).splitlines() if file else []
        given = (self.value_of("--api-key", variable="LLAMA_API_KEY") or "").split(",")
        return [key.strip() for key in (*given, *lines) if key.strip() and not key.startswith("#")]

    @property
    def shares_our_network(self) -> bool:
        """False in a container, whose runtime would be the one to stop it."""
        return _link(self.pid, "ns/net") == _link(os.getpid(), "ns/net")

    @property
    def is_in_a_container(self) -> bool:
        return bool(re.search(r"docker|libpod|kubepods", read_text(f"/proc/{self.pid}/cgroup")))

    @property
    def was_replaced(self) -> bool:
        """Whether its program's file has been deleted or rebuilt since it started."""
        try:
            return Path(f"/proc/{self.pid}/exe").stat().st_nlink == 0
        except OSError:
            return False

    def unit(self) -> Unit | None:
        """The service that exists to run it. One started by hand may sit in the cgroup of sshd or cron."""
        group = re.search(
            r"^0::(?:.*/user@(\d+)\.service)?.*/([^/]+\.service)$", read_text(f"/proc/{self.pid}/cgroup"), re.M
        )
        if not group:
            return None
        unit = Unit(group[2], int(group[1]) if group[1] else None)
        main = unit.systemctl("show", "--value", "--property=MainPID").output.strip()
        parent = read_text(f"/proc/{self.pid}/stat").rpartition(") ")[2].split()[1:2]
        by_script = [main] == parent and Path(_link(int(main), "exe")).name in SHELLS
        lasting = unit.systemctl("show", "--value", "--property=Transient").output.strip() == "no"
        return unit if lasting and (main == str(self.pid) or by_script) else None

    def _read_as_itself(self, path: Path) -> str:
        """Anybody can start a process that names a file, and root must not read it for them."""
        group = re.search(r"^Gid:\s+(\d+)", read_text(f"/proc/{self.pid}/status"), re.M)
        account = accounts.with_id(self.uid, int(group[1]) if group else None) if os.geteuid() == 0 else None
        try:
            root = os.open(f"/proc/{self.pid}/root", os.O_PATH)
        except OSError:
            return ""
        try:
            return accounts.run_as(account, str, lambda: read_text(f"/proc/self/fd/{root}{path}"))
        finally:
            os.close(root)


def llama_servers() -> list[Process]:
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        argv = _words(folder / "cmdline")
        if argv and PROGRAM.fullmatch(Path(argv[0]).name):
            pid, uid = int(folder.name), re.search(r"^Uid:\s+(\d+)", read_text(folder / "status"), re.M)
            environment = dict(word.split("=", 1) for word in _words(folder / "environ") if "=" in word)
            found += [Process(pid, int(uid[1]), argv, _link(pid, "cwd"), environment)] if uid else []
    return sorted(found, key=lambda each: each.pid)


def is_working(pid: int) -> bool:
    """Whether it is using the CPU. ik_llama.cpp answers nothing during a long prompt, and nor does a hung server."""

    def ticks() -> list[str]:
        return read_text(f"/proc/{pid}/stat").rpartition(") ")[2].split()[11:13]

    before = ticks()
    return wait_until(lambda: ticks() != before, 1)


def _spelt(word: str) -> str:
    return word.replace("_", "-") if word.startswith("--") else word


def _words(path: Path) -> tuple[str, ...]:
    try:
        content = path.read_bytes().rstrip(b"\0")
    except OSError:
        return ()
    return tuple(map(os.fsdecode, content.split(b"\0"))) if content else ()


def _link(pid: int, name: str) -> str:
    try:
        return str(Path(f"/proc/{pid}/{name}").readlink()).removesuffix(" (deleted)")
    except OSError:
        return ""
