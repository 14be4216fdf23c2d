"""What state a server is in. Everything else asks here."""

from contextlib import suppress
from enum import Enum, auto

from ..errors import Failure
from ..host import Host
from ..store.layout import Layout
from ..store.programs import service_of
from ..store.records import has_a_fault
from ..store.state import Server, State
from ..system import locks
from ..system.files import read_text


class ServerState(Enum):
    """Where several would apply, the first does."""

    SWITCHING = auto()  # a job is putting another generation in service
    ABSENT = auto()  # it has no generation
    STOPPED = auto()  # with the stop task
    PAUSED = auto()  # by a job, which owes it a start
    UNLOADED = auto()  # until the next request
    FAILING = auto()  # it has a process, which the watch has not seen well since a fault
    RUNNING = auto()
    STOPPED_BY_HAND = auto()  # through systemd
    DOWN = auto()

    @property
    def runs(self) -> bool:
        return self in (ServerState.RUNNING, ServerState.FAILING)

    @property
    def is_available(self) -> bool:
        """Whether a request would reach a process, now or after a load."""
        return self.runs or self is ServerState.UNLOADED

    @property
    def is_with_a_job(self) -> bool:
        return self in (ServerState.SWITCHING, ServerState.PAUSED)


def state_of(host: Host, name: str) -> ServerState:
    if recorded := recorded_state(host.layout, host.state, name):
        return recorded
    service = service_of(name)
    if host.supervisor.pid(service):
        return ServerState.FAILING if has_a_fault(host.layout, name) else ServerState.RUNNING
    if name in host.state.behind_idle_proxies():
        return ServerState.UNLOADED
    with suppress(Failure):  # systemd cannot be asked
        condition = host.supervisor.condition(service)
        if condition.is_at_rest and not condition.is_starting:
            return ServerState.STOPPED_BY_HAND
    return ServerState.DOWN


def recorded_state(layout: Layout, state: State, name: str) -> ServerState | None:
    """Return the state where our files settle it, which is cheap. None means that it should run."""
    server = state.servers.get(name, Server())
    if server.switch:
        return ServerState.SWITCHING
    if server.current is None:
        return ServerState.ABSENT
    if server.stopped:
        return ServerState.STOPPED
    if server.paused:
        return ServerState.PAUSED
    return ServerState.UNLOADED if layout.unloaded(service_of(name)).exists() else None


def is_stopped(host: Host, name: str) -> bool:
    return recorded_state(host.layout, host.state, name) is ServerState.STOPPED


def is_unloaded(host: Host, name: str) -> bool:
    """Whether the door has unloaded it."""
    return recorded_state(host.layout, host.state, name) is ServerState.UNLOADED


def is_loading(host: Host, name: str) -> bool:
    """Whether the door is loading or unloading it just now."""
    return locks.is_held(host.layout.loading_lock(service_of(name)))


def load_failure(host: Host, name: str) -> str:
    """Return why the door's last try to load it failed, if it did."""
    return read_text(host.layout.unloaded(service_of(name))) if is_unloaded(host, name) else ""


def require_started(host: Host, name: str) -> None:
    if is_stopped(host, name):
        raise Failure(
            f"The server `{name}` is stopped.", f"Run `llamawright start --server {name}`."
        )
