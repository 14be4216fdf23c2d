"""A whole file's commands as one host file."""

from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from llamawright.agent.errors import BadInput
from llamawright.config.starter import yaml_text
from llamawright.importer import exposure
from llamawright.importer.formats import OtherKind, invocations_in
from llamawright.importer.invocation import USUAL_PORT, Front, Invocation, free_name
from llamawright.importer.llama_swap import with_its_models
from llamawright.importer.presets import with_its_presets
from llamawright.importer.surroundings import Surroundings
from llamawright.importer.translation import Imported, translate
from llamawright.importer.words import Unreadable, unmarked

KINDS = (
    "a script, a unit, a Quadlet, an environment, compose or llama-swap file, presets, "
    "a Modelfile, or a line of ps or of a log"
)
FROM_THE_PROCESS = "import-command --running, with --ssh or --local, reads the server itself."
MOST_SERVERS = 100


def servers_in(
    text: str, path: Path, engine: str | None = None, is_on_the_host: bool = False
) -> dict[str, Imported]:
    """A server for each llama-server command in the text, with a name and a port of its own."""
    around = Surroundings(path, is_on_the_host)
    try:
        found = invocations_in(unmarked(text), around)
        found = [each for one in found for each in with_its_models(one, around)]
        invocations = [each for one in found for each in with_its_presets(one, around)]
    except Unreadable as fault:
        fix = f"Correct it, or copy the command again. {FROM_THE_PROCESS}"
        raise BadInput(
            f"{unmarked(fault.file or str(path))}:{fault.line}: {fault.cause}.", fix
        ) from None
    except RecursionError:
        raise BadInput(f"{path}:1: it is nested too deeply.", FROM_THE_PROCESS) from None
    except OtherKind as kind:
        cause = f"{path}:1: this is {kind}, which is not imported."
        raise BadInput(cause, f"{FROM_THE_PROCESS} Or name its model: init --model.") from None
    if not 0 < len(invocations) <= MOST_SERVERS:
        cause = f"{path}:1: it has {len(invocations) or 'no'} llama-server commands."
        omissions = map(_printable, dict.fromkeys(around.omissions))
        raise BadInput(" ".join([cause, *omissions]), f"Give {KINDS}. {FROM_THE_PROCESS}")
    invocations[0].notes += around.omissions
    return servers_of(invocations, engine)


def servers_of(invocations: list[Invocation], engine: str | None) -> dict[str, Imported]:
    servers: dict[str, Imported] = {}
    for invocation in invocations:
        others = [name for each in invocations if each is not invocation for name in each.names]
        name = free_name(invocation.name, [*servers, *others])
        servers[name] = translate(replace(invocation, name=name), engine)
    _share_out_ports(list(zip(invocations, servers.values(), strict=True)))
    if front := front_of(servers):
        _gather_behind(front, list(servers.values()))
    return servers


def _gather_behind(front: Front, servers: list[Imported]) -> None:
    """A host has one door, which leads to all its servers."""
    for server in servers:
        if (other := server.front) is None:
            has_key = server.block.get("api_key") == "true"
            exposure.share_the_door(front, server.block["listen"], has_key)
        elif other is not front:
            note = f"A host has one door, so the models that were at port {other.port} are here."
            front.notes += [note, *(each for each in other.notes if each != exposure.STAYS_OPEN)]
            exposure.share_the_door(front, other.listen, bool(other.has_key))
    front.notes = [unmarked(note) for note in dict.fromkeys(front.notes)]


def _share_out_ports(servers: list[tuple[Invocation, Imported]]) -> None:
    """A port stays with the door or the server that clients could reach there."""
    taken = {server.front.port for _, server in servers if server.front}
    wanted = {server.block["port"] for _, server in servers}
    for _, server in sorted(servers, key=lambda pair: not _had_clients(pair[0])):
        port = server.block["port"]
        if port in taken:
            free = next(each for each in map(str, count(USUAL_PORT)) if each not in taken | wanted)
            server.block["port"] = free
            if server.front is None:
                server.notes.append(f"Another server has port {port}, so this one gets {free}.")
        taken.add(server.block["port"])


def _had_clients(invocation: Invocation) -> bool:
    container = invocation.container
    is_shut_in = container and not (container.ports or container.shares_the_network)
    return not (invocation.front or is_shut_in)


def host_text(servers: dict[str, Imported], place: str) -> str:
    """Write the host file, with notes as comments. The first server's engine is the host's."""
    host_engine = _engine_block(next(iter(servers.values())))
    parts = [place, yaml_text({"engine": host_engine})]
    if front := front_of(servers):
        parts += [f"# {_printable(note)}\n" for note in front.notes]
        parts.append(yaml_text({"door": _door_block(front)}))
    parts.append("servers:\n")
    for name, server in servers.items():
        block = dict(server.block)
        if _engine_block(server) != host_engine:
            block["engine"] = _engine_block(server)
        parts += [f"  # {_printable(note)}\n" for note in server.notes]
        parts.append(yaml_text({name: block}, indent="  "))
    return "".join(parts)


def front_of(servers: dict[str, Imported]) -> Front | None:
    return next((server.front for server in servers.values() if server.front), None)


def _door_block(front: Front) -> dict[str, Any]:
    block = {"listen": front.listen, "port": front.port}
    if front.has_key is not None:
        block["api_key"] = str(front.has_key).lower()
    if front.max_loaded:
        block["max_loaded"] = front.max_loaded
    return block | front.more


def _engine_block(server: Imported) -> dict[str, str]:
    return {"name": server.engine, "backend": server.backend}


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in unmarked(text))
