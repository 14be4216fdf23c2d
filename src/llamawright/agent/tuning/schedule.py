"""Whether the host should tune a server unasked. Looking takes no lock and changes nothing."""

import time
from dataclasses import dataclass

from ..builds.recipe import settings_key
from ..generations import overlay
from ..generations.candidate import Wanted
from ..host import Host
from ..measure.work import Work
from ..schedule.triggers import due_rebuilds, wanted_unattended
from ..servers import workloads
from ..servers.probation import is_on_probation
from ..servers.state import (
    state_of,
)
from ..spec import WorkloadSpec
from ..store.codec import fingerprint
from ..store.records import open_alerts
from ..store.state import Server

STOP_ALL_SEARCHES = ("state", "disk-full", "read-only")  # since its journal could not be kept
LONGEST_BACKOFF = 3 * 86400  # a longer one was set by a clock that was ahead


@dataclass(frozen=True)
class Due:
    served: Wanted
    workload: WorkloadSpec
    work: Work


def due_searches(host: Host) -> list[Due]:
    """List the servers whose workload has not been searched for on this machine as it is now."""
    return [due for name in host.state.incumbents() if (due := due_for(host, name))]


def due_for(host: Host, name: str) -> Due | None:
    work = workloads.work_of(host, name)
    searched = host.state.servers[name].searched
    if work is None or (searched and searched.occasion == occasion(host, name)):
        return None
    workload = host.spec.servers[name].workload
    assert workload
    return Due(wanted_unattended(host, name, host.state.incumbents()[name]), workload, work)


def ready_searches(host: Host) -> list[Due]:
    """List those that need wait only for the machine to be idle."""
    return [due for due in due_searches(host) if not reason_to_wait(host, due.served.name)]


def why_it_waits(host: Host, name: str) -> str:
    """Say why a search that is due is not running."""
    return reason_to_wait(host, name) or "other programs must first leave the machine idle"


def reason_to_wait(host: Host, name: str) -> str | None:
    server = host.state.servers[name]
    if _is_backing_off(server):
        return server.backoff.reason
    for alert in open_alerts(host.layout):
        if alert.server == name or alert.id in STOP_ALL_SEARCHES:
            return f"an alert is open: {alert.headline}"
    if not state_of(host, name).is_available:
        return "the server is not running"
    if not _has_the_host_files_engine(host, name):
        return "the host file's engine is not the one that serves"
    if is_on_probation(host, name):
        return "it was changed a short while ago, and must first run without a fault"
    if due_rebuilds(host, only=name):
        return "a rebuild comes first"
    return None


def _has_the_host_files_engine(host: Host, name: str) -> bool:
    """A search starts from that engine, and must not bring it back where its owner would not."""
    incumbent = host.state.incumbents()[name]
    wanted = Wanted.tuned(host, name, overlay.untuned(incumbent), overlay.tuning_of(incumbent))
    return settings_key(wanted.engine) == settings_key(incumbent.engine)


def _is_backing_off(server: Server) -> bool:
    return 0 < server.backoff.until - time.time() <= LONGEST_BACKOFF


def occasion(host: Host, name: str) -> str:
    """Fingerprint all that calls for a new search when it changes.

    No tuned value is part of it, so neither a rollback nor `tune --forget` is undone.
    """
    settings = overlay.untuned(host.state.incumbents()[name])
    engine = host.engine_of(name)
    workload = host.spec.servers[name].workload if name in host.spec.servers else None
    choices = (workload.accept, workload.skip) if workload else None
    facts = overlay.facts_of(host, settings, engine)
    return fingerprint(facts, engine.name, engine.other, workloads.work_of(host, name), choices)
