"""Starting and stopping a generation on a private port, where it is tried."""

import os
import signal
from collections.abc import Iterable
from contextlib import suppress

from ..door import holds, prompts
from ..host import Host
from ..measure.client import Client
from ..store import codec
from ..store.programs import TRIAL, TRIALS, TrialOrder
from ..store.state import Generation, mounts_of
from ..system import locks
from ..system.files import replace_private_file
from . import activity, loaded, serving, transitions


def start_trial(host: Host, generation: Generation, client: Client, service: str = TRIAL) -> int:
    """Start the generation on the client's private port, and return its pid once it answers."""
    # Otherwise one that never starts would be blamed for the last one's words.
    host.layout.log(service).unlink(missing_ok=True)
    order = TrialOrder(generation, client.port, serving.standing_of_its_rival(host, generation))
    with locks.holding(host.layout.admission_lock):
        if not _has_a_rival(host, generation):  # beside one, the caller has seen to the room
            for other in loaded.plan_for(host, generation).unload:
                transitions.unload(host, other)
        replace_private_file(host.layout.trial(service), codec.dumps(order), host.server_group)
    prompts.make_folders(host, [generation])
    host.supervisor.mount(service, mounts_of(generation))
    transitions.launch(host, service)
    return transitions.wait_for_service(host, service, client)


def trials_started(host: Host) -> list[str]:
    return [service for service in TRIALS if host.layout.trial(service).exists()]


def stop_trial(host: Host, service: str = TRIAL) -> None:
    for port in holds.end_detours(host.layout):  # it was serving in a switch
        activity.connections_end(host, port, activity.BRIEF)
    transitions.stop_service(host, service)
    host.layout.trial(service).unlink(missing_ok=True)


def signal_trials(pids: Iterable[int], number: signal.Signals) -> None:
    """Each leads a process group, which has the server if it was started through a wrapper."""
    for pid in pids:
        with suppress(ProcessLookupError):
            os.killpg(pid, number)


def _has_a_rival(host: Host, generation: Generation) -> bool:
    return any(
        incumbent.settings.port == generation.settings.port and transitions.has_its_room(host, name)
        for name, incumbent in host.state.incumbents().items()
    )
