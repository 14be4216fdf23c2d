"""The watch's background jobs, and what it does for a server that is well."""

import time
from contextlib import suppress
from dataclasses import dataclass

from ..hardware.resources import read_memory
from ..host import Host
from ..jobs.lock import holder_of
from ..schedule import timing
from ..schedule.triggers import left_by_provision
from ..servers import activity, warming, workloads
from ..servers.state import is_stopped
from ..sizing.copies import memory_of_process, spare_memory
from ..store.records import WatchRecord
from ..system import archive, libraries, locks, packages
from ..system.files import MIB, stamp_of
from ..tuning import schedule

INTERVALS_WHILE_DUE = 6  # between two tries to find the machine idle
INTERVALS_OTHERWISE = 180
INTERVALS_BETWEEN_RENEWALS = (3, 9, 27, 90)  # the last is repeated
INTERVALS_BEFORE_RESUMING = 3  # a compile, so that it does not begin between a command's jobs
WORTH_A_RESTART = 256 * MIB
SHORT_OF_MEMORY = 0.1  # a share of the whole


def undo(host: Host, name: str) -> None:
    _detach(host, "undo", name, str(host.state.servers[name].current))


def check(host: Host) -> None:
    _detach(host, "rebuild", "--if-due")


def recover(host: Host) -> None:
    _detach(host, "recover")


def tune(host: Host) -> None:
    _detach(host, "tune", "--if-due")


def warm(host: Host, name: str) -> None:
    _detach(host, "warm", name)


def renew(host: Host, name: str) -> None:
    _detach(host, "renew", name)


def _detach(host: Host, verb: str, *words: str) -> None:
    agent = host.layout.agent
    host.supervisor.detach(
        f"job-{time.time_ns()}",
        archive.command(agent, verb, *words),
        afterwards=() if verb == "recover" else archive.command(agent, "recover"),
    )


@dataclass(frozen=True)
class MemoryBaseline:
    pid: int
    memory: int  # its own, when it was first seen well


class Maintenance:
    def __init__(self) -> None:
        self._known: dict[str, MemoryBaseline] = {}
        self._circumstances: object = None  # at the last look for a search
        self._search_due_at = 0.0
        self._renewals = 0  # that were tried since nothing was last outdated
        self._renewal_due_at = 0.0
        self._free_since: float | None = None  # the lock, as far as has been seen

    def see_to(self, host: Host, record: WatchRecord, door_pid: int | None = None) -> None:
        if holder_of(host.layout) or locks.is_held(host.layout.quiet_lock):
            self._free_since = None
            return
        if self._see_to_upgrades(host, [door_pid, *(seen.pid for seen in record.servers.values())]):
            return
        self._resume_own_build(host)
        in_trouble = {alert.server for alert in record.alerts.values()}
        for name, seen in record.servers.items():
            if seen.up and seen.pid and name not in in_trouble:
                self._tend(host, name, seen.pid)
        if any(settings.workload for settings in host.spec.servers.values()):
            self._see_to_tuning(host)
        else:
            timing.end_delay(host.layout, "search")

    def _see_to_upgrades(self, host: Host, pids: list[int | None]) -> bool:
        """Have the processes renewed whose libraries were upgraded. Returns whether that began."""
        if not any(libraries.are_outdated(pid, host.layout.root) for pid in pids if pid):
            self._renewals, self._renewal_due_at = 0, 0
            timing.end_delay(host.layout, "restart")
            return False
        now = time.monotonic()
        if now < self._renewal_due_at or packages.manager_is_busy():
            return False
        pauses = INTERVALS_BETWEEN_RENEWALS[: self._renewals + 1]
        self._renewal_due_at = now + pauses[-1] * host.spec.watch.interval
        self._renewals += 1
        _detach(host, "renew", "--if-outdated")
        return True

    def _resume_own_build(self, host: Host) -> None:
        """It may have given way to a job, been killed, or met a reboot."""
        now = time.monotonic()
        if self._free_since is None:
            self._free_since = now
        if now - self._free_since >= INTERVALS_BEFORE_RESUMING * host.spec.watch.interval:
            self._free_since = now
            if left_by_provision(host) and not timing.delay_of(host.layout, "rebuild"):
                check(host)

    def _tend(self, host: Host, name: str, pid: int) -> None:
        known = self._known.get(name)
        settings = host.state.incumbents()[name].settings
        if known is None or known.pid != pid:
            self._known[name] = MemoryBaseline(pid, _own_memory(pid))
            if warming.is_worth_it(host, name):
                warm(host, name)
        elif settings.looking_up == "suffix" and _has_outgrown_the_host(host, name, known):
            host.reporter.note(f"restarting `{name}`, whose suffix tree has filled the memory")
            del self._known[name]
            renew(host, name)

    def _see_to_tuning(self, host: Host) -> None:
        servers = host.state.servers.values()
        generations = [(server.current, server.backoff.until) for server in servers]
        circumstances = (host.spec, stamp_of(host.layout.workloads), generations)
        now = time.monotonic()
        if circumstances == self._circumstances and now < self._search_due_at:
            return
        self._circumstances = circumstances
        with suppress(OSError):
            workloads.take_up_samples(host)
        due = [search.served.name for search in schedule.due_searches(host)]
        due = [name for name in due if not is_stopped(host, name)]
        is_due = bool(due)
        if is_due:
            timing.note_delay(host.layout, "search", schedule.why_it_waits(host, due[0]))
        else:
            timing.end_delay(host.layout, "search")
        is_near = is_due or any(workloads.awaits_samples(host, name) for name in host.spec.servers)
        intervals = INTERVALS_WHILE_DUE if is_near else INTERVALS_OTHERWISE
        self._search_due_at = now + intervals * host.spec.watch.interval
        if is_due and schedule.ready_searches(host):
            tune(host)


def _own_memory(pid: int) -> int:
    usage = memory_of_process(pid)
    return usage.get("RssAnon", 0) + usage.get("VmSwap", 0)


def _has_outgrown_the_host(host: Host, name: str, known: MemoryBaseline) -> bool:
    """ik_llama.cpp's suffix tree keeps every prompt and answer, and only a restart empties it."""
    if _own_memory(known.pid) - known.memory < WORTH_A_RESTART:
        return False
    if spare_memory(host) > SHORT_OF_MEMORY * read_memory().total:
        return False
    return not activity.has_open_requests(host.state.incumbents()[name])
