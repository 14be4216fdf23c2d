"""The servers in service: reaching them, starting them, and seeing whether they are in use."""

import math
import secrets
import socket
import time
from pathlib import Path

from ..addresses import reachable_address
from ..engines import engine_named
from ..errors import Failure
from ..host import Host
from ..jobs import lock
from ..launcher import slot_of
from ..measure.client import Activity, Client
from ..services.supervisor import is_alive
from ..state import Generation
from ..system import commands
from ..system.files import last_lines, read_text, replace_private_file
from ..system.ports import is_lingering
from ..system.waiting import wait_until

LONGEST_LINGERING = 125


class NotReady(Failure):
    pass


def ensure_key(host: Host, name: str, key: str | None = None) -> Path:
    path = host.layout.keys / name
    if not read_text(path).strip():  # an empty key file would switch authentication off
        replace_private_file(path, f"{key or secrets.token_hex(24)}\n", host.server_group)
    return path


def api_key_of(generation: Generation) -> str | None:
    return read_text(generation.key_file).strip().partition("\n")[0] if generation.key_file else None


def client_of(generation: Generation) -> Client:
    """Of the process itself, so that looking at an idle server neither wakes it nor keeps it awake."""
    listen, port = generation.settings.own_address
    return Client(reachable_address(listen), port, api_key_of(generation), generation.settings.kind)


def public_client_of(generation: Generation) -> Client:
    settings = generation.settings
    return Client(reachable_address(settings.listen), settings.port, api_key_of(generation), settings.kind)


def is_running(host: Host, name: str) -> bool:
    return host.state.incumbent(name) is not None and host.supervisor.pid(slot_of(name)) is not None


def is_available(host: Host, name: str) -> bool:
    """Running, or unloaded until the next request."""
    return is_running(host, name) or (name in host.state.incumbents() and host.supervisor.has_proxy(slot_of(name)))


def running_clients(host: Host) -> dict[str, Client]:
    incumbents = host.state.incumbents().items()
    return {name: client_of(each) for name, each in incumbents if is_running(host, name)}


def start(host: Host, slot: str, client: Client) -> int:
    """Start the slot if need be, and return its pid once it answers."""
    timeout = host.spec.gate.load_timeout
    host.supervisor.start(slot)
    pid = host.supervisor.pid(slot)
    settled = wait_until(lambda: not (pid and is_alive(pid)) or client.health(), timeout, 0.02)
    if not (pid and is_alive(pid)):
        raise NotReady(f"it {fate(host, slot)} while loading.\n{log_tail(host, slot)}")
    if not settled:
        raise NotReady(f"it was not ready after {timeout} s.\n{log_tail(host, slot)}")
    return pid


def clear_the_port(host: Host, generation: Generation) -> None:
    """The engines bind with different options, so neither can while the other's closed connections linger."""
    settings = generation.settings
    wanted = {(settings.listen, settings.port): socket.SO_REUSEADDR}  # as systemd binds it, for an idle server
    wanted[settings.own_address] = engine_named(generation.build.engine).binds_with
    for (listen, port), option in wanted.items():
        wait_out_lingering(host, listen, port, [option])


def wait_out_lingering(host: Host, listen: str, port: int, options: list[int]) -> None:
    def is_clear() -> bool:
        return not any(is_lingering(listen, port, option) for option in options)

    if not is_clear():
        commands.run(["ss", "--kill", "--tcp", "state", "connected", f"sport = :{port}"])  # only root may
        host.reporter.progress(f"waiting for the old connections on port {port} to lapse")
        wait_until(is_clear, LONGEST_LINGERING)


def revive(host: Host, name: str) -> int:
    incumbent = host.state.incumbent(name)
    assert incumbent
    try:
        clear_the_port(host, incumbent)
        pid = start(host, slot_of(name), client_of(incumbent))
    except NotReady as error:
        raise NotReady(f"The server `{name}` does not run {incumbent.title}: {error.cause}") from None
    server = host.state.servers[name]
    if server.start_failed and lock.is_ours(host.layout):
        server.paused = False
        server.start_failed = False
        host.save()
    return pid


def fate(host: Host, slot: str) -> str:
    time.sleep(0.2)  # for the supervisor to notice
    status = host.supervisor.exit_status(slot)
    return "ended" if status is None else commands.ending(status)


def log_tail(host: Host, slot: str, lines: int = 8) -> str:
    return last_lines(commands.output_of(host.supervisor.log_command(slot, lines * 2)), lines)


def activity(clients: dict[str, Client]) -> dict[str, Activity]:
    return {name: client.activity() for name, client in clients.items()}


def wait_for_idle(host: Host, client: Client, at_most: float = math.inf) -> bool:
    def idle() -> bool:
        if busy := client.activity().busy:
            host.reporter.progress("waiting for open requests to end")
        return not busy

    return wait_until(idle, min(at_most, host.spec.gate.idle_wait))
