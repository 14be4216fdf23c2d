"""Who could reach the old server. In any doubt, the new one has a key and stays on loopback."""

import ipaddress

from llamawright.agent.engines.engine import Spelling
from llamawright.agent.spec.addresses import LOOPBACK
from llamawright.importer import dialects, images, variables
from llamawright.importer.invocation import USUAL_PORT, USUAL_PORTS, Container, Front, Invocation
from llamawright.importer.words import MAYBE, SPREAD, UNKNOWN

FLAGS = ("--host", "--port", "--api-key", "--api-key-file")
KEY_NOT_COPIED = (
    "--api-key is not copied. The server gets a new key, or keeps yours if it takes over from it."
)
STAYS_OPEN = (
    "Warning: the command has no API key, so whoever can reach the port can use the server. "
    "It stays so, for its clients to keep working; `api_key: true` closes it."
)
DOORS_KEY_NOT_COPIED = "The API keys are not copied. To keep them, give them in `door.keys`."


def unknown_front(program: str) -> Front:
    """A door for a program of which only the configuration is at hand."""
    note = (
        f"The file does not say where {program} listened, so the door is on loopback, at port "
        f"{USUAL_PORT}. For the LAN: `listen: 0.0.0.0`, which brings a key. To keep the address, "
        f"import the script, unit or compose file that starts {program}."
    )
    return Front(LOOPBACK, str(USUAL_PORT), max_loaded=None, notes=[note])


def front_for(invocation: Invocation, groups: list[Spelling]) -> Front:
    """A door that the same clients can reach as could reach this program."""
    notes = list(invocation.notes)
    address = address_of(invocation, groups, dialects.MAINLINE, notes)
    if KEY_NOT_COPIED in notes:
        notes[notes.index(KEY_NOT_COPIED)] = DOORS_KEY_NOT_COPIED
    has_key = address["api_key"] == "true" if "api_key" in address else None
    return Front(address["listen"], address["port"], None, has_key, notes)


def share_the_door(front: Front, listen: str, has_key: bool) -> None:
    """Let the door lead to a server that was not behind it, and open that to nobody new."""
    if not _is_loopback(front.listen) and (
        listen != front.listen or has_key != bool(front.has_key)
    ):
        front.notes.append(
            "The door also leads to servers that had another address or key, so it stays on "
            f"loopback. To open it: `listen: {front.listen}`."
        )
        front.notes = [note for note in front.notes if note != STAYS_OPEN]
        front.listen, front.has_key = LOOPBACK, front.has_key or None
    if has_key:
        front.has_key = True


def address_of(
    invocation: Invocation, groups: list[Spelling], engine: str, notes: list[str]
) -> dict[str, str]:
    """The keys `listen`, `port` and `api_key`."""
    listen = _last(groups, "--host")
    port = _last(groups, "--port") or _usual_port(invocation, engine, notes)
    if invocation.container:
        listen, port = _outside(invocation.container, listen, port, notes)
    if UNKNOWN in port:
        notes.append(f"`--port {port}` is not known, so the server gets the usual one.")
        port = str(USUAL_PORT)
    listen = _ip_address(listen or LOOPBACK, notes)

    if not _is_loopback(listen) and (reason := _reason_to_close(invocation, groups)):
        notes.append(f"{reason}, so it stays on loopback. To open it: `listen: {listen}`.")
        listen = LOOPBACK
    return {"listen": listen, "port": port} | _key(invocation, groups, listen, notes)


def _usual_port(invocation: Invocation, engine: str, notes: list[str]) -> str:
    """llama.cpp has changed its default, and a command does not tell the engine's age."""
    container = invocation.container or Container()
    older, newer = USUAL_PORTS
    if invocation.front or engine == dialects.IK or images.OFFICIAL.search(container.image):
        return older
    published = {mapping.inside for mapping in container.ports}.intersection(USUAL_PORTS)
    if len(published) == 1:
        return published.pop()
    notes.append(
        f"The command has no --port, so it had {older}, or {newer} with a newer llama.cpp. "
        f"If your clients use that one: `port: {newer}`."
    )
    return older


def _reason_to_close(invocation: Invocation, groups: list[Spelling]) -> str | None:
    if invocation.front:
        return "The server's clients come by the door"
    names = [*map(variables.meaning_of, groups), *invocation.environment]
    if any(name.startswith(("--ssl-", "LLAMA_ARG_SSL_")) for name in names):
        return "The server had TLS, which only a door has (`door.tls`)"
    if invocation.may_be_private or _may_hold_flags(_after(groups, "--host")):
        return "It is not certain where the server listened"
    return None


def _key(
    invocation: Invocation, groups: list[Spelling], listen: str, notes: list[str]
) -> dict[str, str]:
    if any(variables.meaning_of(group).startswith("--api-key") for group in groups):
        notes.append(KEY_NOT_COPIED)
        return {"api_key": "true"}
    if invocation.may_have_a_key or invocation.may_be_private or _may_hold_flags(groups):
        notes.append(
            "What could not be read may hold an API key, so the server gets one. "
            "If yours has none: `api_key: false`."
        )
        return {"api_key": "true"}
    if not _is_loopback(listen):
        notes.append(STAYS_OPEN)
        return {"api_key": "false"}
    if not invocation.front:  # else clients come by the door
        notes.append(
            "The command has no API key, and the server has none while it listens on loopback."
        )
    return {}


def _last(groups: list[Spelling], flag: str) -> str:
    for group in reversed(groups):
        if variables.meaning_of(group) == flag:
            return group[1] if len(group) > 1 else f"{UNKNOWN}(under a condition)"
    return ""


def _after(groups: list[Spelling], flag: str) -> list[Spelling]:
    places = [index for index, group in enumerate(groups) if group[0] == flag]
    return groups[max(places, default=0) :]


def _may_hold_flags(groups: list[Spelling]) -> bool:
    for flag, *values in groups:
        if flag.startswith(UNKNOWN) and not flag.startswith(MAYBE):
            return True
        if not variables.takes_a_value(flag) and any(value.startswith(SPREAD) for value in values):
            return True
    return False


def _outside(container: Container, listen: str, port: str, notes: list[str]) -> tuple[str, str]:
    """The address and port at which the host offered a container's server."""
    if container.shares_the_network:
        return listen or ("0.0.0.0" if images.OFFICIAL.search(container.image) else ""), port
    mappings = [mapping for mapping in container.ports if mapping.inside == port]
    if not mappings or not mappings[0].outside:
        notes.append(
            f"The container's port {port} is not published at a fixed one, "
            "so the server listens on loopback."
        )
        return LOOPBACK, port
    if len({mapping.outside for mapping in mappings}) > 1:
        notes.append(f"Port {port} is published more than once. The first is kept.")
    is_closed_inside = listen == "localhost" or listen.startswith("127.")
    return LOOPBACK if is_closed_inside else mappings[0].address, mappings[0].outside


def _ip_address(listen: str, notes: list[str]) -> str:
    try:
        return str(ipaddress.ip_address(LOOPBACK if listen == "localhost" else listen))
    except ValueError:
        notes.append(f"`--host {listen}` is no IP address, so the server listens on {LOOPBACK}.")
        return LOOPBACK


def _is_loopback(listen: str) -> bool:
    return ipaddress.ip_address(listen).is_loopback
