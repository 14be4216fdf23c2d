"""A whole file's commands as one host file."""

from itertools import count
from pathlib import Path
from typing import Any

from llamawright.agent.errors import BadInput
from llamawright.config.starter import yaml_text
from llamawright.importer.formats import OtherKind, invocations_in
from llamawright.importer.invocation import USUAL_PORT, Front, Invocation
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
        invocations = [each for one in found for each in with_its_presets(one, around)]
    except Unreadable as fault:
        fix = f"Correct it, or copy the command again. {FROM_THE_PROCESS}"
        raise BadInput(f"{path}:{fault.line}: {fault.cause}.", fix) from None
    except RecursionError:
        raise BadInput(f"{path}:1: it is nested too deeply.", FROM_THE_PROCESS) from None
    except OtherKind as kind:
        cause = f"{path}:1: this is {kind}, which is not imported."
        raise BadInput(cause, f"{FROM_THE_PROCESS} Or name its model: init --model.") from None
    if not 0 < len(invocations) <= MOST_SERVERS:
        cause = f"{path}:1: it has {len(invocations) or 'no'} llama-server commands."
        raise BadInput(cause, f"Give {KINDS}. {FROM_THE_PROCESS}")
    return servers_of(invocations, engine)


def servers_of(invocations: list[Invocation], engine: str | None) -> dict[str, Imported]:
    servers: dict[str, Imported] = {}
    for invocation in invocations:
        server = translate(invocation, engine)
        taken = [other.block["port"] for other in servers.values()]
        _move_to_a_free_port(server, [*taken, server.front.port] if server.front else taken)
        name = invocation.name
        if name in servers:
            name = f"{name}-{len(servers) + 1}"
        servers[name] = server
    return servers


def _move_to_a_free_port(server: Imported, taken: list[str]) -> None:
    wanted = server.block["port"]
    if wanted in taken:
        free = next(str(port) for port in count(USUAL_PORT) if str(port) not in taken)
        server.block["port"] = free
        if server.front is None:
            server.notes.append(f"Another server has port {wanted}, so this one gets {free}.")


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
