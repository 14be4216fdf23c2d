"""The time after a promotion in which a server's faults undo it."""

import time

from .. import clock
from ..host import Host
from ..state import Generation

CRASHES_IN_A_LOOP = 3


def end_of_probation(host: Host, generation: Generation) -> float:
    """Return when a probation that begins now would end."""
    if not host.spec.gate.probation:
        return 0
    reload_seconds = CRASHES_IN_A_LOOP * generation.load_seconds
    return time.time() + host.spec.gate.probation + reload_seconds


def is_on_probation(host: Host, name: str) -> bool:
    """An end that is too far off was set by a clock that was ahead."""
    latest = end_of_probation(host, host.state.incumbents()[name]) + clock.SLACK
    return time.time() < host.state.servers[name].probation_until <= latest
