"""Measuring a server in service whose promotion left it with no speeds, or doubtful ones."""

import time
from contextlib import suppress

from ..errors import Failure
from ..host import Host
from ..notify import metrics
from ..servers import serving, smoke
from ..servers.renaming import known_as
from ..system.load import Bystanders
from .changes import Smoke
from .operation import Planned

SECONDS_OF_QUIET = 1


def pending(host: Host, asked: Smoke) -> list[Planned]:
    return [Planned(f"measure `{name}`") for name in _unmeasured(host)]


def apply(host: Host, asked: Smoke) -> None:
    for name in _unmeasured(host):
        generation = host.state.incumbent(name)
        if generation is None:
            fix = "Put `serve` before `smoke` in the playbook."
            raise Failure(f"`{name}` is not serving yet.", fix)
        smoke.measure(host, name, generation, serving.public_client_of(generation))
        host.save()
        metrics.publish(host)


def can_measure_again(host: Host) -> bool:
    """Whether any speed is in doubt, and the machine is quiet now."""
    if not _in_doubt(host):
        return False
    bystanders = Bystanders()
    time.sleep(SECONDS_OF_QUIET)
    return not bystanders.disturbed()


def measure_again(host: Host) -> None:
    for name in _in_doubt(host):
        generation = host.state.incumbents()[name]
        with suppress(Failure):  # a server that fails is the watch's business
            smoke.measure_unless_in_use(host, name, generation, serving.client_of(generation))
    host.save()
    metrics.publish(host)


def _in_doubt(host: Host) -> list[str]:
    return [
        name
        for name, generation in host.state.incumbents().items()
        if (generation.speeds_busy or not generation.speeds) and serving.is_running(host, name)
    ]


def _unmeasured(host: Host) -> list[str]:
    measured = {name for name, incumbent in host.state.incumbents().items() if incumbent.speeds}
    return [
        name
        for name, settings in host.spec.servers.items()
        if name not in measured and not serving.is_stopped(host, known_as(host, name, settings))
    ]
