"""Reaching the servers in service, and telling how one ended."""

import time

from ..engines import engine_named, flags
from ..engines.engine import USUAL_UBATCH
from ..host import Host
from ..measure.client import Client
from ..spec.addresses import Address, addresses_of, reachable_address
from ..store.programs import service_of
from ..store.standing import Standing
from ..store.state import Generation
from ..system import commands
from ..system.files import last_lines
from .access import api_key_of
from .state import state_of

LOG_LINES_SHOWN = 8
# A cached prompt is given up only if it is this short, or is read again this soon.
FEW_TOKENS = 32
FEW_SECONDS = 2


def client_of(generation: Generation) -> Client:
    """Reach the process itself, which neither wakes an idle server nor keeps it awake."""
    return client_at(addresses_of(generation.settings).process, generation)


def public_client_of(generation: Generation) -> Client:
    """Reach the server as its clients do."""
    return client_at(addresses_of(generation.settings).public, generation)


def client_at(address: Address, generation: Generation) -> Client:
    host = reachable_address(address.listen)
    kind = generation.settings.kind
    key = api_key_of(generation)
    batch = _batch_to_fill(generation)
    drafts = _without_recall(generation)
    return Client(host, address.port, key, kind, batch, drafts, slots_to_anchor(generation))


def slots_to_anchor(generation: Generation) -> int:
    engine = engine_named(generation.build.engine)
    if not engine.needs_anchors or generation.settings.kind != "chat":
        return 0
    slots = flags.lifted(generation.settings).parallel or 1
    return slots if slots > 1 else 0


def tokens_not_missed(generation: Generation) -> float:
    return max(FEW_TOKENS, FEW_SECONDS * generation.best_known_speeds.get("prompt", 0))


def _without_recall(generation: Generation) -> dict[str, object]:
    """A suffix tree knows every sample after the first, and so would show a speed of no use."""
    if generation.settings.looking_up != "suffix":
        return {}
    return engine_named(generation.build.engine).steady_drafts(generation.settings)


def _batch_to_fill(generation: Generation) -> int:
    """A CPU is at full speed from a few dozen tokens. A card waits for weights in every batch."""
    if not generation.on_gpu or generation.settings.kind != "chat":
        return 0
    return flags.lifted(generation.settings).ubatch or USUAL_UBATCH


def pids(host: Host) -> list[int | None]:
    return [host.supervisor.pid(service_of(name)) for name in host.state.incumbents()]


def standing_of_its_rival(host: Host, candidate: Generation) -> Standing | None:
    """Return that of the running server of which this is a new build, so that a race is fair."""
    for name, incumbent in host.state.incumbents().items():
        is_alike = (incumbent.settings, incumbent.engine) == (candidate.settings, candidate.engine)
        if is_alike and incumbent.build.id != candidate.build.id:
            pid = host.supervisor.pid(service_of(name))
            return Standing.of(pid) if pid else None
    return None


def running_clients(host: Host) -> dict[str, Client]:
    return {
        name: client_of(generation)
        for name, generation in host.state.incumbents().items()
        if state_of(host, name).runs
    }


def fate(host: Host, service: str) -> str:
    """Say how the service's process ended."""
    time.sleep(0.2)  # for the supervisor to notice
    status = host.supervisor.exit_status(service)
    return "ended" if status is None else commands.ending(status)


def log_tail(host: Host, service: str) -> str:
    command = host.supervisor.log_command(service, 2 * LOG_LINES_SHOWN)  # some will be blank
    return last_lines(commands.output_of(command), LOG_LINES_SHOWN)
