"""Unloading a server that is idle. A socket holds its port, and a proxy wakes it when needed.

The socket and the proxy are transient units that every start of the server puts in order. So they
follow the generation through a switch, a rollback or a power cut, and none is ever left over.
"""

import socket
import time

from ..host import Host
from ..jobs.lock import holder_of
from ..services.systemd import Systemd, proxy_program, transient_line
from ..spec import ServerSpec
from ..spec.addresses import addresses_of, reachable_address
from ..store.programs import service_of
from ..store.state import load_state
from ..system import archive
from . import serving, transitions
from .state import state_of

SANDBOX = ("DynamicUser=yes", "PrivateDevices=yes", "ProtectHome=yes", "CapabilityBoundingSet=")


def before_start(host: Host, name: str) -> None:
    """Give the generation that is about to start the proxy that it needs, or none."""
    systemd = Systemd(host.layout, host.setup)
    generation = host.state.generation_to_run(name)
    if generation is None or not generation.settings.idle_unload or generation.settings.behind_door:
        systemd.remove_proxy(service_of(name))
        return
    if not _has_proxy_for(systemd, name, generation.settings):
        systemd.remove_proxy(service_of(name))
        _make_proxy(host, systemd, name, generation.settings)
    _count_idle_time(generation.settings)


def wake(host: Host, name: str) -> None:
    """Return once the server answers. Until then, clients wait in the socket's queue."""
    while True:
        host.state = load_state(host.layout)
        generation = host.state.generation_to_run(name)
        if generation and serving.client_of(generation).health():
            return
        if not state_of(host, name).is_with_a_job:
            transitions.wake(host, name)
            return
        time.sleep(0.1)  # a job has stopped it, and will start it


def rest(host: Host, name: str) -> None:
    """Unload the server, unless a job may be measuring it, or it might not load again."""
    incumbent = host.state.incumbents()[name]
    if holder_of(host.layout) or not transitions.has_a_way_back(host, name):
        _count_idle_time(incumbent.settings)
    else:
        transitions.stop(host, name)


def _describe_proxy(settings: ServerSpec) -> str:
    addresses = addresses_of(settings)
    route = f"{addresses.public} to {addresses.process}"
    return f"llamawright: {route}, until idle for {settings.idle_unload} s"


def _has_proxy_for(systemd: Systemd, name: str, settings: ServerSpec) -> bool:
    """Whether the proxy was made for these settings. Its description is its only record of them."""
    service = service_of(name)
    if not systemd.has_proxy(service):
        return False
    return systemd.show(systemd.proxy_unit(service), "Description") == _describe_proxy(settings)


def _make_proxy(host: Host, systemd: Systemd, name: str, settings: ServerSpec) -> None:
    def agent_line(verb: str) -> str:
        return transient_line(archive.command(host.layout.agent, verb, name))

    addresses = addresses_of(settings)
    of_socket = [f"ListenStream={addresses.public}", "FreeBind=yes", "NoDelay=yes"]
    of_service = [
        f"ExecStartPre=+{agent_line('wake')}",
        f"ExecStopPost=-+{agent_line('rest')}",
        "TimeoutStartSec=infinity",
        "StartLimitBurst=0",
    ]
    if host.setup.scope == "system":
        of_service += SANDBOX
    options = [f"--socket-property={line}" for line in of_socket]
    options += [f"--property={line}" for line in of_service]
    proxy = [proxy_program(), f"--exit-idle-time={settings.idle_unload}", str(addresses.process)]
    unit = systemd.proxy_unit(service_of(name))
    systemd.run_transient(unit, _describe_proxy(settings), options, proxy)


def _count_idle_time(settings: ServerSpec) -> None:
    """Connect once, since the proxy counts idle time only from the end of a connection."""
    listen, port = addresses_of(settings).public
    socket.create_connection((reachable_address(listen), port), timeout=5).close()
