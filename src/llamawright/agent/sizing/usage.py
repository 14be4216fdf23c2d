"""The memory that the servers use now."""

from ..hardware.resources import parse_sizes, read_memory
from ..host import Host
from ..launcher import slot_of
from ..system.files import read_text


def memory_of(host: Host, name: str) -> dict[str, int]:
    pid = host.supervisor.pid(slot_of(name))
    return parse_sizes(read_text(f"/proc/{pid}/status")) if pid else {}


def spare_memory(host: Host) -> int:
    """The kernel counts mapped weights as available, but a server that lost them would crawl."""
    usage = [memory_of(host, name) for name in host.state.incumbents()]
    return read_memory().available - sum(max(0, each.get("RssFile", 0) - each.get("VmLck", 0)) for each in usage)
