"""Whether a server, or the machine, is in use, and waiting until it is not."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from ..door import holds, traffic
from ..door.folder import Folder
from ..door.record import sound_door
from ..hardware.gpu import read_gpus
from ..host import Host
from ..measure.client import Activity, Client
from ..store.programs import service_of
from ..store.state import Generation
from ..system import locks, processes
from ..system.clock import wait_until
from ..system.load import Bystanders
from . import serving

BRIEF = 30  # seconds, where the owner is waiting, or a bad build may never finish
BUSY_CPU_SHARE = 0.25
BUSY_GPU_PERCENT = 20
CORES_OF_A_BUSY_OLLAMA = 0.05
SECONDS_BETWEEN_LOOKS = 15
SECONDS_BETWEEN_ASKING = 0.25
SECONDS_OF_CALM = 1
PROMPT_ANSWER = 0.25


def is_busy(client: Client, timeout: float = 5) -> bool:
    return client.activity(timeout).busy


def has_open_requests(generation: Generation) -> bool:
    """Behind a door, each open request is a connection, so the server need not be asked."""
    client = serving.client_of(generation)
    if generation.settings.behind_door:
        return traffic.has_open_requests(client.port)
    return is_busy(client)


def last_use(host: Host, name: str) -> float:
    """Return when the door last saw a request for it begin or end, or 0."""
    return traffic.last_use(Folder.of(host.layout), name)


def was_used(host: Host, since: float) -> bool:
    """Whether the door has had a request for any server, even one that is still waiting."""
    return traffic.was_used(host.layout, host.state.servers, since)


def died_of_a_repeat(host: Host, name: str, since: float) -> bool:
    """Whether the door has sent it again a request on which it had died already."""
    return traffic.was_sent_again(Folder.of(host.layout), name, since)


class Clients:
    """Tells of any server's clients, cheaply enough to be asked many times a second."""

    def __init__(self, host: Host) -> None:
        self._host = host
        incumbents = host.state.incumbents()
        running = serving.running_clients(host)
        behind_a_door = [name for name in running if incumbents[name].settings.behind_door]
        self._ports = [running[name].port for name in behind_a_door]
        # With no door to mark each request, only the server can say.
        self._direct = {name: running[name] for name in running if name not in behind_a_door}
        self._away = [name for name in incumbents if name not in running]
        self._made_at = time.time()
        self.forget()

    def forget(self) -> None:
        self._since = time.time()
        self._asked_at = time.monotonic()
        self._seen = snapshot(self._direct)

    def have_come(self, look_now: bool = False) -> bool:
        """Whether any has made a request since `forget`."""
        if was_used(self._host, self._since):
            return True
        if not look_now and time.monotonic() - self._asked_at < SECONDS_BETWEEN_ASKING:
            return False
        self._asked_at = time.monotonic()
        return snapshot(self._direct, PROMPT_ANSWER) != self._seen

    def are_at_work(self) -> bool:
        """Whether one has a request open, or had so lately that its next may be on the way."""
        if was_used(self._host, time.time() - SECONDS_OF_CALM):
            return True
        is_open = any(map(traffic.has_open_requests, self._ports))
        return is_open or any_is_busy(snapshot(self._direct))

    def want_a_load(self) -> bool:
        """Whether one has asked for a server that was not running."""
        return traffic.was_used(self._host.layout, self._away, self._made_at)


def snapshot(clients: dict[str, Client], timeout: float = 5) -> dict[str, Activity]:
    """Return what differs from the next snapshot if any of the servers takes a request."""
    return {name: client.activity(timeout) for name, client in clients.items()}


def any_is_busy(activities: dict[str, Activity]) -> bool:
    return any(server.busy for server in activities.values())


def gpu_is_busy() -> bool:
    return any(card.busy_percent > BUSY_GPU_PERCENT for card in read_gpus())


def machine_is_in_use(host: Host, seconds: float, clients_count: bool = True) -> bool:
    """Watch until it has been idle for that long, and stop at the first sign of use.

    Unless `clients_count`, only programs other than the host's own servers are use.
    """
    with locks.holding(host.layout.quiet_lock) if clients_count else nullcontext():
        began = time.time()
        servers = serving.running_clients(host) if clients_count else {}
        at_first = snapshot(servers)
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            bystanders = Bystanders(() if clients_count else serving.pids(host))
            time.sleep(min(SECONDS_BETWEEN_LOOKS, max(left, 1)))
            if bystanders.share() > BUSY_CPU_SHARE or (clients_count and was_used(host, began)):
                return True
            if gpu_is_busy() and (clients_count or not Clients(host).are_at_work()):
                return True
            if any_is_busy(at_first) or snapshot(servers) != at_first:
                return True
    return False


def wait_for_idle(host: Host, client: Client, at_most: float = math.inf) -> bool:
    """Wait until the server has no request open. Returns whether that came in time."""
    return _wait_while(host, lambda: is_busy(client), at_most)


def wait_for_ollama(host: Host, pid: int) -> bool:
    """Do likewise by the CPU time of it and its runners, since it tells nobody what is open."""

    def is_working() -> bool:
        family = [pid, *processes.children_of(pid)]
        before = sum(map(processes.cpu_seconds, family))
        time.sleep(1)
        return sum(map(processes.cpu_seconds, family)) - before > CORES_OF_A_BUSY_OLLAMA

    return _wait_while(host, is_working, math.inf)


def connections_end(host: Host, port: int, at_most: float) -> bool:
    return _wait_while(host, lambda: traffic.has_open_requests(port), at_most)


@contextmanager
def emptied(
    host: Host, name: str, at_most: float = math.inf, detour: int | None = None
) -> Iterator[bool]:
    """Yield whether the server's open requests have ended in time.

    For the whole block, new ones wait at the door, or go to the port `detour`.
    """
    door = sound_door(host.layout)
    if door and not detour:
        at_most = min(at_most, door.settings.wait / 2)  # the rest is for what follows
    generation = host.state.generation_to_run(name)
    with holds.holding(host.layout, name, detour):
        if generation is None or not host.supervisor.pid(service_of(name)):
            yield True
        else:
            yield _wait_while(host, lambda: has_open_requests(generation), at_most)


def _wait_while(host: Host, is_in_use: Callable[[], bool], at_most: float) -> bool:
    def is_idle() -> bool:
        host.require_wanted()
        if is_in_use():
            host.reporter.progress("waiting for open requests to end")
            return False
        return True

    return wait_until(is_idle, min(at_most, host.spec.gate.idle_wait), 0.03)
