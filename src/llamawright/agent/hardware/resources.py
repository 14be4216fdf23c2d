"""The cores and memory that a process can really use."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..system.files import read_text
from .container import is_lxc


@dataclass(frozen=True)
class Cores:
    logical: int  # after affinity and any cgroup quota
    physical: int  # of those, not counting SMT siblings or a hybrid CPU's efficiency cores
    numa_nodes: int


@dataclass(frozen=True)
class Memory:
    total: int
    available: int


def parse_cpu_list(text: str) -> set[int]:
    """Read one of the kernel's lists of numbers, such as 0-3,8."""
    numbers: set[int] = set()
    for first, last in re.findall(r"(\d+)(?:-(\d+))?", text):
        numbers.update(range(int(first), int(last or first) + 1))
    return numbers


def parse_sizes(text: str) -> dict[str, int]:
    """Read bytes by name from /proc/meminfo or /proc/PID/status."""
    rows = re.findall(r"^(\w+):\s+(\d+) kB", text, re.MULTILINE)
    return {name: int(kib) * 1024 for name, kib in rows}


def read_cores(
    system: Path = Path("/"), affinity: Collection[int] | None = None, pid: int = 0
) -> Cores:
    """Count the cores that a process may use. A `pid` of 0 is this process."""
    allowed = set(affinity or os.sched_getaffinity(pid))
    # Proxmox moves a container's threads about, so which of them share a core means nothing.
    counted = _every_cpu(system) | allowed if is_lxc(system) else allowed
    physical = len(_physical_cores(system, counted))
    # Threads that outnumber a quota are all throttled together, so it is rounded down.
    limit = min([len(allowed), *_cpu_quotas(system, pid)])
    logical = max(1, int(limit))
    nodes = parse_cpu_list(read_text(system / "sys/devices/system/node/online"))
    return Cores(logical=logical, physical=min(logical, physical), numa_nodes=len(nodes) or 1)


def read_places(
    system: Path = Path("/"), affinity: Collection[int] | None = None
) -> list[set[int]]:
    """List each usable core's CPUs, or none in a container that Proxmox may move to others."""
    return (
        [] if is_lxc(system) else _physical_cores(system, set(affinity or os.sched_getaffinity(0)))
    )


def read_memory(system: Path = Path("/")) -> Memory:
    """Read the machine's memory, capped by the limits of this process's cgroups."""
    sizes = parse_sizes(read_text(system / "proc/meminfo"))
    total = sizes["MemTotal"]
    available = sizes["MemAvailable"]
    for group in _cgroups(system, "memory"):
        limit = _memory_limit(group)
        if limit is not None:
            total = min(total, limit)
            available = min(available, limit - _memory_used(group))
    return Memory(total, available)


def _every_cpu(system: Path) -> set[int]:
    """List the machine's CPUs by their folders, since lxcfs renumbers the list of those online."""
    folders = system.glob("sys/devices/system/cpu/cpu[0-9]*/topology")
    return {int(folder.parent.name.removeprefix("cpu")) for folder in folders}


def _physical_cores(system: Path, allowed: set[int]) -> list[set[int]]:
    """Group these CPUs by physical core, and of a hybrid CPU keep only the fast ones."""
    fast = allowed & parse_cpu_list(read_text(system / "sys/devices/cpu_core/cpus"))
    cores: dict[str | int, set[int]] = {}
    for cpu in sorted(fast or allowed):
        topology = system / f"sys/devices/system/cpu/cpu{cpu}/topology"
        siblings = read_text(topology / "thread_siblings_list")  # the same for a core's threads
        cores.setdefault(siblings or cpu, set()).add(cpu)
    return list(cores.values())


def _memory_limit(group: Path) -> int | None:
    text = read_text(group / "memory.max") or read_text(group / "memory.limit_in_bytes")
    return int(text) if text.strip().isdigit() else None


def _memory_used(group: Path) -> int:
    """Add up the cgroup's memory that cannot be dropped, as cached files can."""
    statistics = read_text(group / "memory.stat")
    sizes = re.findall(r"^(?:anon|shmem|total_rss) (\d+)", statistics, re.MULTILINE)
    return sum(int(size) for size in sizes)


def _cpu_quotas(system: Path, pid: int) -> Iterator[float]:
    """Yield, in cores, the quota of each of the process's cgroups that has one."""
    for group in _cgroups(system, "cpu", pid):
        quota, _, period = read_text(group / "cpu.max").strip().partition(" ")
        if not quota:  # version 1
            quota = read_text(group / "cpu.cfs_quota_us").strip()
            period = read_text(group / "cpu.cfs_period_us").strip()
        if quota.isdigit() and period.isdigit():
            yield int(quota) / int(period)


def _cgroups(system: Path, controller: str, pid: int = 0) -> Iterator[Path]:
    """Yield a process's cgroup and its ancestors, of version 1 or 2: a limit on any one binds."""
    for line in read_text(system / f"proc/{pid or 'self'}/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            hierarchy = system / "sys/fs/cgroup" / controllers
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                yield hierarchy / folder
