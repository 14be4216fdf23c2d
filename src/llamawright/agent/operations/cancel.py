"""Ending the job that is running. The recovery that follows every job puts its servers back."""

from ..errors import Failure
from ..host import Host
from ..jobs import lock
from ..servers.recovery import needs_recovery
from ..system.waiting import wait_until
from .changes import Cancel
from .operation import Planned


def pending(host: Host, asked: Cancel) -> list[Planned]:
    holder = lock.holder_of(host.layout)
    if holder is None or holder.subject == "recover":
        return []
    return [Planned(f"cancel the {holder.subject} job")]


def apply(host: Host, asked: Cancel) -> None:
    if not pending(host, asked):
        return
    cancelled = lock.holder_of(host.layout)
    lock.cancel(host.layout)
    host.reporter.progress("putting the servers back")

    def is_over() -> bool:
        if holder := lock.holder_of(host.layout):
            return holder != cancelled and holder.subject != "recover"
        return not needs_recovery(Host(host.layout, host.setup, host.reporter, needs_state=False))

    if not wait_until(is_over, host.spec.gate.load_timeout):
        raise Failure("The job was cancelled, but its servers are not back yet.", "See status.")
