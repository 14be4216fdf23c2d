"""The time after a promotion in which a server's faults undo it."""

import time

from ..host import Host
from ..store.state import Generation, Server, Uptime, boot_id
from ..system import clock

CRASHES_IN_A_LOOP = 3


def begin_probation(host: Host, server: Server, generation: Generation) -> None:
    if seconds := _length(host, generation):
        server.probation_until = time.time() + seconds
        server.probation_until_uptime = Uptime(boot_id(), time.monotonic() + seconds)
    else:
        end_probation(server)


def end_probation(server: Server) -> None:
    server.probation_until = 0
    server.probation_until_uptime = None


def is_on_probation(host: Host, name: str) -> bool:
    """Only after a reboot is the clock asked. An end too far off was set by one that was ahead."""
    server = host.state.servers[name]
    length = _length(host, host.state.incumbents()[name])
    if not length:
        return False
    end = server.probation_until_uptime
    if end and end.boot == boot_id():
        return time.monotonic() < end.seconds
    return 0 < server.probation_until - time.time() <= length + clock.SLACK


def _length(host: Host, generation: Generation) -> float:
    if not host.spec.gate.probation:
        return 0
    return host.spec.gate.probation + CRASHES_IN_A_LOOP * generation.load_seconds
