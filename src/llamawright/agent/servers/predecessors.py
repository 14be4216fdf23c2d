"""A server that the user ran on a port that ours now wants: remembering it, stopping it, and bringing it back."""

import os
import pwd
import signal
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from .. import archive, codec
from ..addresses import reachable_address
from ..builds.probe import engine_of
from ..builds.store import MANIFEST
from ..errors import Failure
from ..host import Host
from ..layout import Layout
from ..measure import speed
from ..measure.client import Client
from ..measure.phases import Phase
from ..services.supervisor import is_alive
from ..state import FORMAT, boot_id, read_versioned
from ..system import accounts, processes
from ..system.files import replace_file
from ..system.ports import why_unavailable
from ..system.processes import Process, Unit
from ..system.waiting import wait_until
from .serving import wait_out_lingering

PATIENCE = ((signal.SIGTERM, 2), (signal.SIGTERM, 10), (signal.SIGKILL, 60))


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
    def client(self) -> Client:
        return Client(reachable_address(self.process.listen), self.port, self.keys[0] if self.keys else None)


def title_of(process: Process, unit: Unit | None) -> str:
    return unit.name if unit else f"the llama-server that was started by hand (pid {process.pid})"


def holder_of(port: int) -> Process | None:
    """A llama-server on that port that is none of llamawright's, and that we could stop."""
    for process in processes.llama_servers():
        managed = (Path(process.program).parent.parent / MANIFEST).exists()
        if not managed and process.port == port and process.shares_our_network and os.geteuid() in (0, process.uid):
            return process
    return None


def remembered(layout: Layout) -> dict[str, Predecessor]:
    if not layout.predecessors.exists():
        return {}
    return codec.decode(dict[str, Predecessor], read_versioned(layout.predecessors)["servers"])


def remember(host: Host, name: str, process: Process) -> Predecessor:
    known = remembered(host.layout).get(name)
    unit, cpus = process.unit(), tuple(sorted(os.sched_getaffinity(process.pid)))
    enabled = unit is not None and unit.systemctl("is-enabled").output.strip() == "enabled"
    if len(cpus) == os.cpu_count():
        cpus = ()  # not pinned, so it may use cores that are added later
    found = Predecessor(process, process.port, tuple(process.keys), cpus, unit, enabled, boot_id(), {}, 0)
    speeds = known.speeds if known and known.process.argv == process.argv else {}
    with suppress(Failure):  # a server that cannot be measured can still be replaced
        host.reporter.progress("measuring your own server")
        speeds = speeds or speed.in_service(found.client)
    return _store(host, name, replace(found, speeds=speeds, binds_with=engine_of(process).binds_with))


def stop(host: Host, name: str) -> None:
    """Its unit stays enabled, so a power cut now brings it back."""
    theirs = remembered(host.layout)[name]
    if theirs.stopped:
        return
    wait_until(lambda: not theirs.client.activity().busy, host.spec.gate.idle_wait)
    _store(host, name, replace(theirs, stopped=True))
    if theirs.unit:
        theirs.unit.systemctl("stop").check(f"Cannot stop {theirs.unit.name}")
    for stop_signal, seconds in PATIENCE:
        if is_alive(theirs.process.pid):
            os.kill(theirs.process.pid, stop_signal)
            wait_until(lambda: not is_alive(theirs.process.pid), seconds)


def retire(host: Host, name: str) -> None:
    theirs = remembered(host.layout)[name]
    if theirs.unit and theirs.enabled:
        theirs.unit.systemctl("disable").check(f"Cannot disable {theirs.unit.name}")
    host.reporter.note(f"took over from {title_of(theirs.process, theirs.unit)}; rollback or destroy brings it back")
    if not theirs.unit:
        host.reporter.note("if cron or a login script starts your old server, remove that line")


def owed(host: Host) -> list[str]:
    """Those that we stopped, where no server of ours came to serve."""
    return [name for name, each in remembered(host.layout).items() if each.stopped and not host.state.incumbent(name)]


def lost_in_a_restart(host: Host) -> list[str]:
    return [
        name
        for name, each in remembered(host.layout).items()
        if not (each.stopped or each.enabled or host.state.incumbent(name) or holder_of(each.port))
        and each.boot != boot_id()
    ]


def bring_back(host: Host, name: str) -> None:
    theirs = remembered(host.layout)[name]
    title = theirs.unit.name if theirs.unit else "your own server"
    host.reporter.progress(f"bringing back {title}")
    wait_out_lingering(host, theirs.process.listen, theirs.port, [theirs.binds_with])
    if theirs.unit:
        theirs.unit.systemctl(*(("enable", "--now") if theirs.enabled else ("start",)))
    elif why_unavailable(theirs.process.listen, theirs.port) is None:
        # By way of the agent, so that its arguments and environment, which may hold a key, reach no journal.
        start = archive.command(archive.on_disk(host.layout.agent), "predecessor", str(host.layout.root), name)
        host.supervisor.detach(f"predecessor-{time.time_ns()}", start, yielding=False)
    _wait_while_it_loads(theirs, host.spec.gate.load_timeout)
    _store(host, name, replace(theirs, stopped=False, boot=boot_id()))
    if theirs.client.health():
        host.reporter.note(f"{title} is serving again")
    else:
        host.reporter.warn(f"{title} did not come back. {host.layout.predecessors} holds its command.")


def become(layout: Layout, name: str) -> int:
    theirs = remembered(layout)[name]
    process = theirs.process
    with suppress(OSError):
        os.sched_setaffinity(0, theirs.cpus)
    accounts.become(pwd.getpwuid(process.uid) if process.uid != os.geteuid() else None)
    with suppress(OSError):
        os.chdir(process.folder)
    return os.execve(process.program, list(process.argv), process.environment)


def _wait_while_it_loads(theirs: Predecessor, timeout: float) -> None:
    pid = 0

    def is_running() -> bool:
        nonlocal pid  # remembered, since one that starts through a loader goes by another name for a moment
        pid = process.pid if (process := holder_of(theirs.port)) else pid
        return is_alive(pid)

    wait_until(is_running, 30)
    wait_until(lambda: theirs.client.health() or not is_running(), timeout)


def _store(host: Host, name: str, predecessor: Predecessor) -> Predecessor:
    servers = remembered(host.layout) | {name: predecessor}
    replace_file(host.layout.predecessors, codec.dumps({"format": FORMAT, "servers": servers}), 0o600)
    return predecessor
