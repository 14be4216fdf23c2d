"""Processes as /proc shows them, and where their folders are on the host."""

import glob
import os
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path, PurePosixPath

from . import accounts, commands, ollama
from .clock import wait_until
from .files import read_text
from .ports import listening_ports

PROGRAM = re.compile(r"(ik[-_])?llama[-_]server[\w.-]*")
SINGLE_PROGRAM = "llama"  # upstream's, with every tool as a command
SERVING_COMMANDS = ("serve", "server")
SHELLS = ("sh", "bash", "dash", "zsh")
KEY_VARIABLES = {"LLAMA_API_KEY": "--api-key", "LLAMA_ARG_API_KEY_FILE": "--api-key-file"}
USUAL_PORTS = (8080, 9931)
# The uid of the user whose manager runs the service, if it is a user's, and the service's name.
SERVICE_CGROUP = re.compile(r"^0::(?:.*/user@(\d+)\.service)?.*/([^/]+\.service)$", re.MULTILINE)
# Places among the fields of /proc/PID/stat that follow the program's name.
PARENT_PID = 1
CPU_TICKS = slice(11, 13)
TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
IMAGE_LAYERS = ("overlay", "fuse.fuse-overlayfs")  # these go with their container


@dataclass(frozen=True)
class Unit:
    name: str
    user: int | None  # whose manager runs it; None is the system's

    def systemctl(self, *words: str) -> commands.Finished:
        manager = ["--system"] if self.user is None else ["--user"]
        if self.user not in (None, os.geteuid()):
            manager.append(f"--machine={self.user}@.host")
        return commands.ask_systemd(["systemctl", *manager, *words, "--", self.name])

    def show(self, name: str) -> str:
        """Return the value of one of the unit's properties."""
        return self.systemctl("show", "--value", f"--property={name}").output.strip()


@dataclass(frozen=True)
class Process:
    """A server's process. Without root, another user's folder and environment are empty."""

    pid: int
    uid: int
    argv: tuple[str, ...] = field(repr=False)
    folder: str = ""
    environment: dict[str, str] = field(default_factory=dict, repr=False)

    def value_of(self, *flags: str, variable: str = "") -> str | None:
        """Return the last value given for any of these flags, or else the variable's value."""
        given = [value for flag, value in pairwise(self.argv) if _with_dashes(flag) in flags]
        return given[-1] if given else self.environment.get(variable)

    def has(self, *flags: str) -> bool:
        return any(_with_dashes(word) in flags for word in self.argv[1:])

    @property
    def program(self) -> str:
        name = self.argv[0]
        if "/" in name:
            return os.path.normpath(Path(self.folder, name))
        return shutil.which(name, path=self.environment.get("PATH")) or _link(self.pid, "exe")

    @property
    def command(self) -> tuple[str, ...]:
        """What must follow the program's name to make it a server."""
        return self.argv[1 : words_that_start_a_server(self.argv) or 1]

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.argv[1 + len(self.command) :]

    @property
    def is_ollama(self) -> bool:
        return _starts_ollama(self.argv)

    @property
    def listen(self) -> str:
        if self.is_ollama:
            return ollama.address_in(self.environment).listen
        given = self.value_of("--host", variable="LLAMA_ARG_HOST") or "localhost"
        return "127.0.0.1" if given == "localhost" else given

    @property
    def port(self) -> int:
        if self.is_ollama:
            return ollama.address_in(self.environment).port
        given = self.value_of("--port", variable="LLAMA_ARG_PORT") or ""
        if given.isdigit():
            return int(given)
        listening = listening_ports(self.pid)
        return next((port for port in USUAL_PORTS if port in listening), USUAL_PORTS[0])

    @property
    def keys(self) -> list[str]:
        """The API keys that it was given, directly and in a file."""
        if self.is_ollama:
            return []
        pairs = [(_with_dashes(flag), value) for flag, value in pairwise(self.argv)]
        pairs += [(flag, self.environment.get(name, "")) for name, flag in KEY_VARIABLES.items()]
        keys = []
        for flag, value in pairs:  # the engines add them all up
            if flag == "--api-key":
                keys += value.split(",")
            elif flag == "--api-key-file" and value:
                keys += self.read_as_itself(value).splitlines()
        return [key.strip() for key in keys if key.strip() and not key.startswith("#")]

    @property
    def parent(self) -> int:
        return _status_number(self.pid, "PPid") or 0

    @property
    def shares_our_network(self) -> bool:
        """Whether it is in our network namespace, which one in a container usually is not."""
        return _link(self.pid, "ns/net") == _link(os.getpid(), "ns/net")

    @property
    def has_its_own_files(self) -> bool:
        return _link(self.pid, "ns/mnt") != _link(os.getpid(), "ns/mnt")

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
        """Find the service that exists to run it.

        One that was started by hand has none, though it may sit in the cgroup of sshd or cron.
        """
        cgroup = SERVICE_CGROUP.search(read_text(f"/proc/{self.pid}/cgroup"))
        if not cgroup:
            return None
        user, name = cgroup.groups()
        unit = Unit(name, int(user) if user else None)
        main_pid = unit.show("MainPID")
        if main_pid != str(self.pid) and not self._is_run_by_shell(main_pid):
            return None
        return unit if unit.show("Transient") == "no" else None

    def _is_run_by_shell(self, pid: str) -> bool:
        """Whether that process is a shell, and this one's parent."""
        fields = stat_fields(self.pid)
        if not fields or fields[PARENT_PID] != pid:
            return False
        return Path(_link(int(pid), "exe")).name in SHELLS

    def read_as_itself(self, name: str) -> str:
        """Read a file with the process's own rights and root folder.

        Anybody can start a process that names a file, and root must not read it for them.
        """
        path = Path("/", self.folder, name)
        account = None
        if os.geteuid() == 0:
            account = accounts.with_id(self.uid, group=_status_number(self.pid, "Gid"))
        try:
            root = os.open(f"/proc/{self.pid}/root", os.O_PATH)
        except OSError:
            return ""
        try:
            return accounts.run_as(account, str, lambda: read_text(f"/proc/self/fd/{root}{path}"))
        finally:
            os.close(root)


def llama_servers() -> list[Process]:
    """List the running llama-servers, in order of pid."""
    return _running(lambda argv: words_that_start_a_server(argv) > 0)


def words_that_start_a_server(argv: Sequence[str]) -> int:
    """Count those before the flags: 1 for `llama-server`, 2 for `llama serve`, or else 0."""
    name = PurePosixPath(argv[0]).name if argv else ""
    if name == SINGLE_PROGRAM and len(argv) > 1 and argv[1] in SERVING_COMMANDS:
        return 2
    return 1 if PROGRAM.fullmatch(name) else 0


def ollamas() -> list[Process]:
    return _running(_starts_ollama)


def _starts_ollama(argv: tuple[str, ...]) -> bool:
    return Path(argv[0]).name.startswith("ollama") and argv[1:2] in (("serve",), ("start",))


def children_of(pid: int) -> list[int]:
    """List them whichever of its threads started them."""
    return [each for each in _pids() if _status_number(each, "PPid") == pid]


def _pids() -> list[int]:
    return sorted(int(folder.name) for folder in Path("/proc").glob("[0-9]*"))


def _running(is_wanted: Callable[[tuple[str, ...]], bool]) -> list[Process]:
    servers = []
    for pid in _pids():
        argv = command_line_of(pid)
        if not argv or not is_wanted(argv):
            continue
        uid = _status_number(pid, "Uid")
        if uid is None:  # it has just ended
            continue
        environment = dict(word.split("=", 1) for word in _words(pid, "environ") if "=" in word)
        servers.append(Process(pid, uid, argv, folder=_link(pid, "cwd"), environment=environment))
    return servers


def command_line_of(pid: int) -> tuple[str, ...]:
    return _words(pid, "cmdline")


def is_working(pid: int) -> bool:
    """Whether the process uses the CPU within the next second.

    That tells a hung server from ik_llama.cpp, which also answers nothing during a long prompt.
    """
    before = stat_fields(pid)[CPU_TICKS]
    return wait_until(lambda: stat_fields(pid)[CPU_TICKS] != before, timeout=1)


def cpu_seconds(pid: int) -> float:
    """Return the CPU time used so far by the process and, if it is a wrapper, by what it runs."""
    ticks = 0
    for member in _family_of(pid):
        ticks += sum(map(int, stat_fields(member)[CPU_TICKS]))
    return ticks / TICKS_A_SECOND


def wants_to_run(pid: int) -> bool:
    """Whether any of its threads is running now, or is waiting for a core or a disk."""
    for member in _family_of(pid):
        for thread in glob.glob(f"/proc/{member}/task/*"):  # noqa: PTH207  Path's fails if it ends
            if stat_fields(f"{member}/task/{Path(thread).name}")[:1] in (["R"], ["D"]):
                return True
    return False


def _family_of(pid: int) -> list[int]:
    family = [pid]
    for child in read_text(f"/proc/{pid}/task/{pid}/children").split():
        family += _family_of(int(child))
    return family


def _with_dashes(word: str) -> str:
    """Spell a long flag with dashes, which the servers take to be the same as underscores."""
    return word.replace("_", "-") if word.startswith("--") else word


def stat_fields(pid: int | str) -> list[str]:
    """Return what follows the program's name in /proc/PID/stat, or nothing if it has ended."""
    return read_text(f"/proc/{pid}/stat").rpartition(") ")[2].split()


def _status_number(pid: int, name: str) -> int | None:
    line = re.search(rf"^{name}:\s+(\d+)", read_text(f"/proc/{pid}/status"), re.MULTILINE)
    return int(line[1]) if line else None


def _words(pid: int, name: str) -> tuple[str, ...]:
    """Split one of the process's files at its null bytes, or return nothing if it is unreadable."""
    try:
        content = Path(f"/proc/{pid}/{name}").read_bytes().rstrip(b"\0")
    except OSError:
        return ()
    if not content:
        return ()
    return tuple(os.fsdecode(word) for word in content.split(b"\0"))


def _link(pid: int, name: str) -> str:
    """Return where one of the process's links leads, or nothing if it is unreadable."""
    try:
        return str(Path(f"/proc/{pid}/{name}").readlink()).removesuffix(" (deleted)")
    except OSError:
        return ""


@dataclass(frozen=True)
class Mount:
    device: str
    source: PurePosixPath  # within that device
    place: PurePosixPath
    kind: str


def volumes_of(pid: int) -> dict[str, str]:
    """Map each of the process's mount points to the folder that we know it as."""
    ours = sorted(_mounts("self"), key=lambda mount: len(mount.source.parts))
    volumes = {}
    for theirs in _mounts(pid):
        for mount in ours:
            if mount.device == theirs.device and theirs.source.is_relative_to(mount.source):
                if mount.kind not in IMAGE_LAYERS or not mount.place.name:
                    below = theirs.source.relative_to(mount.source)
                    volumes[str(theirs.place)] = str(mount.place / below)
                break
    return volumes


def _mounts(pid: int | str) -> list[Mount]:
    mounts = []
    for line in read_text(f"/proc/{pid}/mountinfo").splitlines():
        own, _, of_the_device = line.partition(" - ")
        device, source, place = map(_unescaped, own.split()[2:5])
        kind = of_the_device.split()[0]
        mounts.append(Mount(device, PurePosixPath(source), PurePosixPath(place), kind))
    return mounts


def _unescaped(text: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), text)
