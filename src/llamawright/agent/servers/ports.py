"""Whether a server can have the port that it wants."""

import socket

from ..door import control
from ..door.folder import Folder
from ..door.record import has_door
from ..engines import engine_named
from ..errors import Failure
from ..host import Host
from ..spec import ServerSpec
from ..spec.addresses import Address, addresses_of
from ..spec.door_spec import DoorSpec
from ..store.programs import DOOR
from ..store.state import Generation
from ..system import commands
from ..system.clock import wait_until
from ..system.ports import is_lingering, why_unavailable
from . import predecessors
from .access import holders_of_port
from .state import state_of

LONGEST_LINGERING = 125  # seconds
SECONDS_TO_ANSWER = 5


def require_port(host: Host, name: str, settings: ServerSpec, take_over: bool = False) -> None:
    """Fail unless the public port is free, or is held by a server that will make way."""
    listen, port = addresses_of(settings).public
    if take_over and predecessors.holder_of(port):
        return
    holders = holders_of_port(host, name, settings)
    states = [state_of(host, holder) for holder in holders]
    if any(each.is_available or each.is_with_a_job for each in states):
        return
    # A door keeps the port of a server that is stopped, down, or lost with the state.
    if port in _ports_of_the_door(host) and (holders or port not in _ports_of_servers(host)):
        return
    reason = why_unavailable(listen, port)
    if reason is None:
        return
    if predecessors.holder_of(port):
        fix = "To take over from the llama-server there, run `llamawright provision --yes`."
    elif predecessors.ollama_on(port):
        fix = "Ollama has that port. Only a door can take it over: make it `door.port`."
    elif root := predecessors.other_root_on(port, host.layout):
        fix = (
            f"The llamawright host in {root} serves there. Change `port`, or destroy that host. "
            "If you renamed its host file, give the file its old name back."
        )
    else:
        fix = "Stop what is using the port, or change `port` or `listen`."
    raise Failure(f"The server `{name}` cannot listen on {listen}, port {port}: {reason}.", fix)


def require_port_for_the_door(host: Host, settings: DoorSpec, take_over: bool = False) -> None:
    """Fail unless the port is free, the door's already, or one that a server is leaving."""
    if predecessors.ollama_on(settings.port):
        if take_over:
            return
        fix = (
            "To take over from it, run `llamawright provision --yes`. To run beside it, change "
            "`door.port`."
        )
        raise Failure(f"The door cannot have port {settings.port}, since Ollama has it.", fix)
    held = _ports_of_the_door(host)
    if settings.port in (*held, *_ports_of_servers(host)):
        return
    if not held and host.supervisor.pid(DOOR):  # it hangs, and will be replaced
        return
    if reason := why_unavailable(settings.listen, settings.port):
        cause = f"The door cannot listen on {settings.listen}, port {settings.port}: {reason}."
        fix = "Stop what is using the port, or change `door.port` or `door.listen`."
        if predecessors.has_another_users_ollama():
            fix += " To take it over from another user's Ollama, set `scope: system`."
        raise Failure(cause, fix)


def _ports_of_the_door(host: Host) -> tuple[int, ...]:
    if not has_door(host.layout):
        return ()
    running = control.greeting(Folder.of(host.layout), SECONDS_TO_ANSWER)
    return running.ports if running else ()


def _ports_of_servers(host: Host) -> list[int]:
    return [generation.settings.port for generation in host.state.incumbents().values()]


def wait_until_bindable(host: Host, generation: Generation) -> None:
    """Wait until no closed connection keeps the generation from its addresses.

    The engines bind with different options, so neither can while the other's connections linger.
    """
    addresses = addresses_of(generation.settings)
    if addresses.public != addresses.process:
        wait_out_lingering(host, addresses.public, socket.SO_REUSEADDR)  # as systemd binds it
    wait_out_lingering(host, addresses.process, engine_named(generation.build.engine).binds_with)


def wait_out_lingering(host: Host, address: Address, bind_option: int) -> None:
    def is_clear() -> bool:
        return not is_lingering(address.listen, address.port, bind_option)

    if is_clear():
        return
    # Only root may end them.
    commands.run(["ss", "--kill", "--tcp", "state", "connected", f"sport = :{address.port}"])
    host.reporter.progress(f"waiting for the old connections on port {address.port} to lapse")
    wait_until(is_clear, LONGEST_LINGERING)
