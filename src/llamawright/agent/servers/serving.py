"""Looking at the servers in service: reaching them, and seeing whether they run or are in use."""

import math
import time

from ..engines import engine_named, flags
from ..engines.engine import USUAL_UBATCH
from ..errors import Failure
from ..host import Host
from ..measure.client import Activity, Client
from ..spec.addresses import Address, addresses_of, reachable_address
from ..store.programs import service_of
from ..store.state import Generation
from ..system import commands
from ..system.clock import wait_until
from ..system.files import last_lines
from .keys import api_key_of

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


def is_running(host: Host, name: str) -> bool:
    if host.state.incumbent(name) is None:
        return False
    return host.supervisor.pid(service_of(name)) is not None


def is_available(host: Host, name: str) -> bool:
    """Whether the server is running, or unloaded until the next request."""
    if host.state.incumbent(name) is None:
        return False
    return is_running(host, name) or wakes_for_a_client(host, name)


def wakes_for_a_client(host: Host, name: str) -> bool:
    return is_unloaded(host, name) or host.supervisor.has_proxy(service_of(name))


def is_unloaded(host: Host, name: str) -> bool:
    """Whether the door has unloaded it, until the next request."""
    return host.layout.unloaded(service_of(name)).exists()


def is_stopped(host: Host, name: str) -> bool:
    """Whether its owner has used the stop task on it."""
    server = host.state.servers.get(name)
    return server is not None and server.stopped


def require_started(host: Host, name: str) -> None:
    if is_stopped(host, name):
        raise Failure(f"The server `{name}` is stopped.", "Run the start task.")


def pids(host: Host) -> list[int | None]:
    return [host.supervisor.pid(service_of(name)) for name in host.state.incumbents()]


def running_clients(host: Host) -> dict[str, Client]:
    return {
        name: client_of(generation)
        for name, generation in host.state.incumbents().items()
        if is_running(host, name)
    }


def activity(clients: dict[str, Client]) -> dict[str, Activity]:
    return {name: client.activity() for name, client in clients.items()}


def any_is_busy(activities: dict[str, Activity]) -> bool:
    return any(server.busy for server in activities.values())


def wait_for_idle(host: Host, client: Client, at_most: float = math.inf) -> bool:
    """Wait until the server has no request open. Returns whether that came in time."""

    def is_idle() -> bool:
        if client.activity().busy:
            host.reporter.progress("waiting for open requests to end")
            return False
        return True

    return wait_until(is_idle, min(at_most, host.spec.gate.idle_wait))


def fate(host: Host, service: str) -> str:
    """Say how the service's process ended."""
    time.sleep(0.2)  # for the supervisor to notice
    status = host.supervisor.exit_status(service)
    return "ended" if status is None else commands.ending(status)


def log_tail(host: Host, service: str) -> str:
    command = host.supervisor.log_command(service, 2 * LOG_LINES_SHOWN)  # some will be blank
    return last_lines(commands.output_of(command), LOG_LINES_SHOWN)
