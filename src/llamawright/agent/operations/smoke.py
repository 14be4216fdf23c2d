"""A short benchmark through the server in service, once for each generation."""

from contextlib import suppress

from ..errors import Failure
from ..history import Run
from ..host import Host
from ..measure import speed
from ..servers import serving
from ..upkeep import metrics
from .changes import Smoke
from .operation import Planned


def pending(host: Host, asked: Smoke) -> list[Planned]:
    return [Planned(f"measure `{name}`") for name in _unmeasured(host)]


def apply(host: Host, asked: Smoke) -> None:
    for name in _unmeasured(host):
        _measure(host, name)


def measure_promoted(host: Host, run: Run) -> None:
    promoted = [outcome.server for outcome in run.outcomes if outcome.verdict == "promoted"]
    for name in dict.fromkeys(promoted):
        with suppress(Failure, OSError):  # probation deals with a server that fails now
            _measure(host, name)


def _measure(host: Host, name: str) -> None:
    generation = host.state.incumbent(name)
    if generation is None:
        fix = "Put `serve` before `smoke` in the playbook."
        raise Failure(f"`{name}` is not serving yet.", fix)
    host.reporter.progress(f"measuring `{name}`")
    generation.speeds = speed.in_service(serving.public_client_of(generation))
    host.save()
    metrics.publish(host)


def _unmeasured(host: Host) -> list[str]:
    measured = {name for name, incumbent in host.state.incumbents().items() if incumbent.speeds}
    return [name for name in host.spec.servers if name not in measured]
