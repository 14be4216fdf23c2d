"""A short benchmark through the server in service, once for each generation."""

from contextlib import suppress

from ..errors import Failure
from ..history import Run
from ..host import Host
from ..measure import speed
from ..servers import serving
from ..upkeep import metrics


def pending(host: Host) -> list[str]:
    return [f"measure `{name}`" for name in _unmeasured(host)]


def apply(host: Host) -> None:
    for name in _unmeasured(host):
        measure(host, name)


def measure(host: Host, name: str) -> None:
    generation = host.state.incumbent(name)
    if generation is None:
        raise Failure(f"`{name}` is not serving yet.", "Put `serve` before `smoke` in the playbook.")
    host.reporter.progress(f"measuring `{name}`")
    generation.speeds = speed.in_service(serving.public_client_of(generation))
    host.save()
    metrics.publish(host)


def measure_promoted(host: Host, run: Run) -> None:
    for name in dict.fromkeys(outcome.server for outcome in run.outcomes if outcome.verdict == "promoted"):
        with suppress(Failure, OSError):  # probation deals with a server that fails now
            measure(host, name)


def _unmeasured(host: Host) -> list[str]:
    incumbents = host.state.incumbents()
    return [name for name in host.spec.servers if name not in incumbents or not incumbents[name].speeds]
