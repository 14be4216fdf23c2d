"""Unloading a server that is idle. A socket holds its port, and a proxy wakes it for each spell of use.

The socket and the proxy are transient units that every start of the server puts in order. So they follow the
generation through a switch, a rollback or a power cut, and are never left over from another.
"""

import socket
import time

from .. import archive
from ..addresses import reachable_address
from ..host import Host
from ..jobs.lock import holder_of
from ..launcher import slot_of
from ..services.systemd import Systemd, proxy_program, transient_line
from ..spec import ServerSpec
from ..state import load_state
from . import serving

SANDBOX = ("DynamicUser=yes", "PrivateDevices=yes", "ProtectHome=yes", "CapabilityBoundingSet=")


def before_start(host: Host, systemd: Systemd, name: str) -> None:
    slot, number = slot_of(name), host.state.servers[name].generation_to_run if name in host.state.servers else None
    settings = host.state.generations[number].settings if number else None
    if not settings or not settings.idle_unload:
        systemd.remove_proxy(slot)
        return
    public = f"[{settings.listen}]:{settings.port}" if ":" in settings.listen else f"{settings.listen}:{settings.port}"
    inner = "{}:{}".format(*settings.own_address)
    description = f"llamawright: {public} to {inner}, until idle for {settings.idle_unload} s"
    if not systemd.has_proxy(slot) or systemd.show(systemd.proxy_unit(slot), "Description") != description:
        systemd.remove_proxy(slot)
        wake, rest = (transient_line(archive.command(host.layout.agent, verb, name)) for verb in ("wake", "rest"))
        service = [f"ExecStartPre=+{wake}", f"ExecStopPost=-+{rest}", "TimeoutStartSec=infinity", "StartLimitBurst=0"]
        service += SANDBOX if host.setup.scope == "system" else ()
        options = [f"--socket-property={each}" for each in (f"ListenStream={public}", "FreeBind=yes", "NoDelay=yes")]
        proxy = [proxy_program(), f"--exit-idle-time={settings.idle_unload}", inner]
        systemd.run_transient(
            systemd.proxy_unit(slot), description, [*options, *(f"--property={p}" for p in service)], proxy
        )
    _count_idle_time(settings)


def wake(host: Host, systemd: Systemd, name: str) -> None:
    """Clients wait in the socket's queue until this returns: a model that is loading would turn them away."""
    while True:
        state = host.state = load_state(host.layout)
        server = state.servers[name]
        if server.generation_to_run and serving.client_of(state.generations[server.generation_to_run]).health():
            return
        if not server.paused or server.start_failed:
            serving.revive(host, name)
            return
        time.sleep(0.1)  # a job has stopped it, and will start it


def rest(host: Host, systemd: Systemd, name: str) -> None:
    if holder_of(host.layout):
        _count_idle_time(host.state.incumbents()[name].settings)  # a job may be measuring the server
    else:
        systemd.stop(slot_of(name))


def _count_idle_time(settings: ServerSpec) -> None:
    """The proxy counts from the end of a connection, so without one a server that nobody calls would stay loaded."""
    socket.create_connection((reachable_address(settings.listen), settings.port), timeout=5).close()
