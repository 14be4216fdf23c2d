"""The cores and memory that a process can really use."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..system.files import read_text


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
    ranges = re.findall(r"(\d+)(?:-(\d+))?", text)
    return {cpu for first, last in ranges for cpu in range(int(first), int(last or first) + 1)}


def parse_sizes(text: str) -> dict[str, int]:
    """Bytes by name, from /proc/meminfo or /proc/PID/status."""
    return {name: int(kib) * 1024 for name, kib in re.findall(r"^(\w+):\s+(\d+) kB", text, re.MULTILINE)}


def read_cores(system: Path = Path("/"), affinity: Collection[int] | None = None, pid: int = 0) -> Cores:
    allowed = set(affinity or os.sched_getaffinity(pid))
    fast = allowed & parse_cpu_list(read_text(system / "sys/devices/cpu_core/cpus")) or allowed
    siblings = {
        read_text(system / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in fast
    }
    # Threads that outnumber a quota are all throttled together, so it is rounded down.
    logical = max(1, int(min([len(allowed), *_cpu_quotas(system, pid)])))
    nodes = parse_cpu_list(read_text(system / "sys/devices/system/node/online"))
    return Cores(logical, min(logical, len(siblings)), len(nodes) or 1)


def read_memory(system: Path = Path("/")) -> Memory:
    sizes = parse_sizes(read_text(system / "proc/meminfo"))
    total, available = sizes["MemTotal"], sizes["MemAvailable"]
    for group in _cgroups(system, "memory"):
        limit = (read_text(group / "memory.max") or read_text(group / "memory.limit_in_bytes")).strip()
        if limit.isdigit():
            used = re.findall(r"^(?:anon|shmem|total_rss) (\d+)", read_text(group / "memory.stat"), re.MULTILINE)
            total = min(total, int(limit))
            available = min(available, int(limit) - sum(map(int, used)))
    return Memory(total, available)


def _cpu_quotas(system: Path, pid: int) -> Iterator[float]:
    for group in _cgroups(system, "cpu", pid):
        words = read_text(group / "cpu.max").split() or [
            read_text(group / name).strip() for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        ]
        if all(word.isdigit() for word in words):
            yield int(words[0]) / int(words[1])


def _cgroups(system: Path, controller: str, pid: int = 0) -> Iterator[Path]:
    """A process's cgroup and its ancestors, in version 1 and version 2: a limit on any of them binds."""
    for line in read_text(system / f"proc/{pid or 'self'}/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (system / "sys/fs/cgroup" / controllers / each for each in (group, *group.parents))
