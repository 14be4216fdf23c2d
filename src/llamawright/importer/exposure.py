"""Who could reach the old server. In any doubt, the new one has a key and stays on loopback."""

import ipaddress
import re

from llamawright.agent.engines import flags
from llamawright.agent.engines.engine import Spelling
from llamawright.importer import variables
from llamawright.importer.invocation import USUAL_PORT, Container, Invocation
from llamawright.importer.words import MAYBE, SPREAD, UNKNOWN

LOOPBACK = "127.0.0.1"
FLAGS = ("--host", "--port", "--api-key", "--api-key-file")
OFFICIAL_IMAGE = re.compile(r"(ggml-org|ggerganov)/llama\.cpp:server")  # it sets LLAMA_ARG_HOST


def address_of(invocation: Invocation, groups: list[Spelling], notes: list[str]) -> dict[str, str]:
    """The keys `listen`, `port` and `api_key`."""
    listen, port = _last(groups, "--host"), _last(groups, "--port") or str(USUAL_PORT)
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
        notes.append(
            "--api-key is not copied. "
            "The server gets a new key, or keeps yours if it takes over from it."
        )
        return {"api_key": "true"}
    if invocation.may_have_a_key or invocation.may_be_private or _may_hold_flags(groups):
        notes.append(
            "What could not be read may hold an API key, so the server gets one. "
            "If yours has none: `api_key: false`."
        )
        return {"api_key": "true"}
    if not _is_loopback(listen):
        notes.append(
            "Warning: the command has no API key, so whoever can reach the port can use the "
            "server. It stays so, for its clients to keep working; `api_key: true` closes it."
        )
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
        takes_a_value = flag in flags.WITH_A_VALUE or flag in variables.LONG_SPELLING
        if flag.startswith(UNKNOWN) and not flag.startswith(MAYBE):
            return True
        if not takes_a_value and any(value.startswith(SPREAD) for value in values):
            return True
    return False


def _outside(container: Container, listen: str, port: str, notes: list[str]) -> tuple[str, str]:
    """The address and port at which the host offered a container's server."""
    if container.shares_the_network:
        return listen or ("0.0.0.0" if OFFICIAL_IMAGE.search(container.image) else ""), port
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
