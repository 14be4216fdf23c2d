"""The memory that servers use now."""

from ..hardware.resources import parse_sizes, read_memory
from ..host import Host
from ..store.programs import slot_of
from ..system.files import read_text


def memory_of_process(pid: int) -> dict[str, int]:
    """Return the sizes in the process's /proc status, in bytes."""
    return parse_sizes(read_text(f"/proc/{pid}/status"))


def memory_of(host: Host, name: str) -> dict[str, int]:
    pid = host.supervisor.pid(slot_of(name))
    return memory_of_process(pid) if pid else {}


def spare_memory(host: Host) -> int:
    """Return the bytes that can be used without slowing a server.

    The kernel counts mapped weights as available, but a server that lost them would crawl.
    """
    mapped = 0
    for name in host.state.incumbents():
        usage = memory_of(host, name)
        mapped += max(0, usage.get("RssFile", 0) - usage.get("VmLck", 0))
    return read_memory().available - mapped
