"""A whole file's commands as one host file."""

from itertools import count
from pathlib import Path
from typing import Any

from llamawright.agent.errors import BadInput
from llamawright.config.importing.formats import invocations_in
from llamawright.config.importing.translation import Imported, translate
from llamawright.config.importing.words import Unreadable
from llamawright.config.starter import yaml_text

KINDS = "a shell command, a systemd unit, a compose or llama-swap entry, or a line from a log"
MOST_SERVERS = 100


def servers_in(text: str, path: Path, engine: str | None = None) -> dict[str, Imported]:
    try:
        invocations = invocations_in(text)
    except Unreadable as fault:
        raise BadInput(f"{path}:{fault.line}: {fault.cause}.", "Correct it, or copy the command again.") from None
    if not 0 < len(invocations) <= MOST_SERVERS:
        raise BadInput(f"{path}:1: it has {len(invocations) or 'no'} llama-server commands.", f"Give {KINDS}.")
    servers: dict[str, Imported] = {}
    for invocation in invocations:
        imported, ports = translate(invocation, engine), [each.block["port"] for each in servers.values()]
        if (port := imported.block["port"]) in ports:
            imported.block["port"] = next(str(free) for free in count(8080) if str(free) not in ports)
            imported.notes.append(f"Another server has port {port}, so this one gets {imported.block['port']}.")
        servers[invocation.name + (f"-{len(servers) + 1}" if invocation.name in servers else "")] = imported
    return servers


def host_text(servers: dict[str, Imported], place: str) -> str:
    first = next(iter(servers.values()))
    text = place + yaml_text({"engine": {"name": first.engine, "backend": first.backend}}) + "servers:\n"
    for name, each in servers.items():
        own: dict[str, Any] = {"engine": {"name": each.engine, "backend": each.backend}}
        text += "".join(f"  # {''.join(c if c.isprintable() else ' ' for c in note)}\n" for note in each.notes)
        text += yaml_text(
            {name: each.block | (own if (each.engine, each.backend) != (first.engine, first.backend) else {})}, "  "
        )
    return text
