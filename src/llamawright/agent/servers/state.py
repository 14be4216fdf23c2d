"""What state a server is in. Everything else asks here."""

from ..errors import Failure
from ..host import Host
from ..store.programs import service_of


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
