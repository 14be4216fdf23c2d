"""A whole file's commands as one host file."""

from itertools import count
from pathlib import Path

from llamawright.agent.errors import BadInput
from llamawright.config.importing.formats import invocations_in
from llamawright.config.importing.invocation import USUAL_PORT
from llamawright.config.importing.translation import Imported, translate
from llamawright.config.importing.words import Unreadable
from llamawright.config.starter import yaml_text

KINDS = "a shell command, a systemd unit, a compose or llama-swap entry, or a line from a log"
MOST_SERVERS = 100


def servers_in(text: str, path: Path, engine: str | None = None) -> dict[str, Imported]:
    """A server for each llama-server command in the text, with a name and a port of its own."""
    try:
        invocations = invocations_in(text)
    except Unreadable as fault:
        fix = "Correct it, or copy the command again."
        raise BadInput(f"{path}:{fault.line}: {fault.cause}.", fix) from None
    if not 0 < len(invocations) <= MOST_SERVERS:
        how_many = len(invocations) or "no"
        raise BadInput(f"{path}:1: it has {how_many} llama-server commands.", f"Give {KINDS}.")
    servers: dict[str, Imported] = {}
    for invocation in invocations:
        server = translate(invocation, engine)
        _move_to_a_free_port(server, taken=[other.block["port"] for other in servers.values()])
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
        server.notes.append(f"Another server has port {wanted}, so this one gets {free}.")


def host_text(servers: dict[str, Imported], place: str) -> str:
    """Write the host file, with notes as comments. The first server's engine is the host's."""
    host_engine = _engine_block(next(iter(servers.values())))
    parts = [place, yaml_text({"engine": host_engine}), "servers:\n"]
    for name, server in servers.items():
        block = dict(server.block)
        if _engine_block(server) != host_engine:
            block["engine"] = _engine_block(server)
        parts += [f"  # {_printable(note)}\n" for note in server.notes]
        parts.append(yaml_text({name: block}, indent="  "))
    return "".join(parts)


def _engine_block(server: Imported) -> dict[str, str]:
    return {"name": server.engine, "backend": server.backend}


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
