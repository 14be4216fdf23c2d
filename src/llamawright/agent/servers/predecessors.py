"""What is known of a server that the user ran on a port that ours now wants.

A llama-server gives way to one of our servers, and Ollama to the door.
"""

import os
import pwd
import socket
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..builds.probe import engine_of
from ..builds.store import MANIFEST
from ..door.record import has_door, sound_door
from ..errors import Failure
from ..host import Host
from ..measure import speed
from ..measure.client import Client
from ..measure.phases import Phase
from ..services.supervisor import is_alive
from ..spec.addresses import Address, reachable_address
from ..spec.request import FORMAT
from ..store import codec
from ..store.layout import Layout
from ..store.state import boot_id
from ..store.stored import read_versioned
from ..system import accounts, processes
from ..system.clock import wait_until
from ..system.files import replace_file
from ..system.processes import Process, Unit

SECONDS_TO_APPEAR = 30
OF_THE_DOOR = "(door)"  # Ollama is remembered under this name, which no server can have
FILE_FLAGS = {
    ("-m", "--model"): "LLAMA_ARG_MODEL",
    ("-md", "--model-draft"): "LLAMA_ARG_MODEL_DRAFT",
    ("-mm", "--mmproj"): "LLAMA_ARG_MMPROJ",
    ("--api-key-file",): "LLAMA_ARG_API_KEY_FILE",
    ("--chat-template-file",): "LLAMA_ARG_CHAT_TEMPLATE_FILE",
}


@dataclass(frozen=True)
class Predecessor:
    process: Process
    port: int
    keys: tuple[str, ...] = field(repr=False)
    cpus: tuple[int, ...]
    unit: Unit | None
    enabled: bool
    boot: str
    speeds: dict[Phase, float]
    binds_with: int
    stopped: bool = False  # by us, and owed a start unless ours is serving

    @property
    def address(self) -> Address:
        return Address(self.process.listen, self.port)

    @property
    def client(self) -> Client:
        key = self.keys[0] if self.keys else None
        return Client(reachable_address(self.process.listen), self.port, key)

    def answers(self) -> bool:
        return self.client.health(page="/api/version" if self.process.is_ollama else "/health")

    @property
    def was_uninstalled(self) -> bool:
        """Whether it is an Ollama that its owner has since removed, as people do after a move."""
        if not self.process.is_ollama:
            return False
        has_no_unit = self.unit is not None and self.unit.show("LoadState") == "not-found"
        return has_no_unit or not os.access(self.process.program, os.X_OK)


def title_of(process: Process, unit: Unit | None) -> str:
    program = "Ollama" if process.is_ollama else "llama-server"
    return unit.name if unit else f"the {program} that was started by hand (pid {process.pid})"


def holder_of(port: int) -> Process | None:
    """Find a llama-server on that port that is none of llamawright's, and that we could stop."""
    return _within_reach([each for each in processes.llama_servers() if not root_of(each)], port)


def ollama_on(port: int) -> Process | None:
    """Find an Ollama on that port that we could stop."""
    return _within_reach(processes.ollamas(), port)


def has_another_users_ollama() -> bool:
    """Without root, it cannot be told which port that one has."""
    return any(os.geteuid() not in (0, process.uid) for process in processes.ollamas())


def _process_now(theirs: Predecessor) -> Process | None:
    """Find the process that it has now, which may have been started again."""
    return ollama_on(theirs.port) if theirs.process.is_ollama else holder_of(theirs.port)


def _within_reach(found: list[Process], port: int) -> Process | None:
    for process in found:
        if process.port != port:
            continue
        if process.shares_our_network and os.geteuid() in (0, process.uid):
            return process
    return None


def other_root_on(port: int, layout: Layout) -> Path | None:
    """Find the root of another llamawright host, if one's server has that port."""
    for process in processes.llama_servers():
        root = root_of(process)
        if root and root != layout.root and process.port == port:
            return root
    return None


def root_of(process: Process) -> Path | None:
    """Return the root of the llamawright host that built its program, if one did."""
    build = Path(process.program).parent.parent
    return build.parent.parent if os.access(build / MANIFEST, os.F_OK) else None


def remembered(layout: Layout) -> dict[str, Predecessor]:
    """Return each predecessor by the name of the server that wants its port."""
    if not layout.predecessors.exists():
        return {}
    return codec.decode(dict[str, Predecessor], read_versioned(layout.predecessors)["servers"])


def remember(host: Host, name: str, process: Process) -> Predecessor:
    """Store how the process runs, and how fast it is."""
    unit = process.unit()
    enabled = unit is not None and unit.systemctl("is-enabled").output.strip() == "enabled"
    theirs = Predecessor(
        process=process,
        port=process.port,
        keys=tuple(process.keys),
        cpus=pinned_cpus(process),
        unit=unit,
        enabled=enabled,
        boot=boot_id(),
        speeds={},
        binds_with=socket.SO_REUSEADDR if process.is_ollama else engine_of(process).binds_with,
    )
    if not process.is_ollama:  # which would have to load a model for that
        theirs = replace(theirs, speeds=_speeds_of(host, name, theirs))
    store(host, name, theirs)
    return theirs


def store(host: Host, name: str, predecessor: Predecessor) -> None:
    servers = remembered(host.layout) | {name: predecessor}
    text = codec.dumps({"format": FORMAT, "servers": servers})
    replace_file(host.layout.predecessors, text, 0o600)


def retire(host: Host, name: str) -> None:
    """Keep the predecessor from starting at boot, now that ours serves."""
    theirs = remembered(host.layout)[name]
    if theirs.unit and theirs.enabled:
        theirs.unit.systemctl("disable").check(f"Cannot disable {theirs.unit.name}")
    title = title_of(theirs.process, theirs.unit)
    way_back = "another `door.port`" if name == OF_THE_DOOR else "`llamawright rollback`"
    host.reporter.note(f"took over from {title}; {way_back} brings it back")
    if not theirs.unit:
        host.reporter.note("if cron or a login script starts your old server, remove that line")


def taken_over(host: Host) -> list[str]:
    """List those that we stopped."""
    return [name for name, theirs in remembered(host.layout).items() if theirs.stopped]


def owed(host: Host) -> list[str]:
    """List those that we stopped, and whose port no server of ours holds."""
    known = remembered(host.layout).items()
    return [name for name, theirs in known if theirs.stopped and not _is_replaced(host, theirs)]


def _is_replaced(host: Host, theirs: Predecessor) -> bool:
    if theirs.process.is_ollama and has_door(host.layout):
        door = sound_door(host.layout)  # if its record is damaged, it goes on as it was
        if door is None or door.settings.port == theirs.port:
            return True
    return any(each.settings.port == theirs.port for each in host.state.incumbents().values())


def what_it_lacks(process: Process) -> str | None:
    """Name a file that it was started with, and that has gone since."""
    if not os.access(process.program, os.X_OK):
        return f"its program {process.program} is gone"
    for flags, variable in FILE_FLAGS.items():
        file = process.value_of(*flags, variable=variable)
        # Through its own root, since a unit may give it another view of the files.
        if file and not os.access(
            f"/proc/{process.pid}/root{Path('/', process.folder, file)}", os.F_OK
        ):
            return f"its file {file} is gone"
    return None


def lost_in_a_restart(host: Host) -> list[str]:
    """List those that nothing has started again since the host was restarted."""
    lost = []
    for name, theirs in remembered(host.layout).items():
        if theirs.boot == boot_id() or theirs.stopped or theirs.enabled:
            continue
        if not _is_replaced(host, theirs) and not _process_now(theirs):
            lost.append(name)
    return lost


def become(layout: Layout, name: str) -> int:
    """Replace this process with the predecessor, as it was."""
    theirs = remembered(layout)[name]
    process = theirs.process
    with suppress(OSError):
        os.sched_setaffinity(0, theirs.cpus)
    if process.uid != os.geteuid():
        accounts.become(pwd.getpwuid(process.uid))
    with suppress(OSError):
        os.chdir(process.folder)
    return os.execve(process.program, list(process.argv), process.environment)


def wait_while_it_loads(theirs: Predecessor, timeout: float) -> None:
    pid = 0  # remembered, since one that starts through a loader has another name for a moment

    def is_running() -> bool:
        nonlocal pid
        if process := _process_now(theirs):
            pid = process.pid
        return is_alive(pid)

    wait_until(is_running, SECONDS_TO_APPEAR)
    wait_until(lambda: theirs.answers() or not is_running(), timeout)


def pinned_cpus(process: Process) -> tuple[int, ...]:
    """Return none for a process that is not pinned, so that it may use cores added later."""
    cpus = tuple(sorted(os.sched_getaffinity(process.pid)))
    return () if len(cpus) == os.cpu_count() else cpus


def _speeds_of(host: Host, name: str, theirs: Predecessor) -> dict[Phase, float]:
    known = remembered(host.layout).get(name)
    if known and known.speeds and known.process.argv == theirs.process.argv:
        return known.speeds
    host.reporter.progress("measuring your own server")
    try:
        return speed.in_service(theirs.client)
    except Failure:  # a server that cannot be measured can still be replaced
        return {}
