"""How to reach a host's servers from here."""

import json
import shlex
from contextlib import suppress
from dataclasses import replace
from ipaddress import ip_address
from typing import Any

from llamawright.agent import codec
from llamawright.agent.addresses import Address
from llamawright.agent.answers import HostStatus, ServerStatus
from llamawright.agent.errors import BadInput
from llamawright.agent.operations.queries import Keys, Status
from llamawright.agent.request import Served
from llamawright.remote.runner import Unreachable
from llamawright.steps.session import Session

QUESTION = "What is the capital of France?"
DOCUMENTS = ["Paris is in France.", "Bread needs flour."]
REQUESTS = {
    "chat": ("chat/completions", {"messages": [{"role": "user", "content": QUESTION}]}),
    "embedding": ("embeddings", {"input": QUESTION}),
    "reranking": ("rerank", {"query": QUESTION, "documents": DOCUMENTS}),
}


def url_of(session: Session, server: ServerStatus) -> str:
    listens_everywhere = ip_address(server.listen).is_unspecified
    host = session.shell.runner.address if listens_everywhere else server.listen
    return f"http://{Address(host, server.port)}"


def status_of(session: Session) -> dict[str, Any]:
    """Return the host's status as `--json` prints it, and note what it serves for a restore."""
    status = session.agent.ask(Status())
    _note_what_serves(session, status)
    document: dict[str, Any] = codec.plain(status)
    document["servers"] = {
        name: {"url": url_of(session, server), **codec.plain(server)}
        for name, server in status.servers.items()
    }
    return document


def last_served(session: Session) -> dict[str, Served]:
    record = session.record
    if not record.notes.served:
        cause = f"This controller has not seen {session.host.name} serve."
        raise BadInput(cause, "Leave out --restore.")
    return {
        name: replace(served, key=record.saved_key(name))
        for name, served in record.notes.served.items()
    }


def curl_line(session: Session, name: str, server: dict[str, Any]) -> str:
    """Return a command that asks the server something, with its key in a file."""
    key = session.agent.ask(Keys())[name]
    header_file = session.record.header_file(name, key) if key else None
    only_on_the_host = ip_address(server["listen"]).is_loopback
    login = session.shell.runner.by_hand() if only_on_the_host else []
    if not login:
        return _curl(server, header=f"@{header_file}" if header_file else None)
    if not header_file:
        return shlex.join([*login, _curl(server, header=None)])
    over_ssh = shlex.join([*login, _curl(server, header="@-")])
    return f"{over_ssh} < {shlex.quote(str(header_file))}"


def is_on(session: Session) -> bool:
    try:
        session.connect()
    except Unreachable:
        return False
    return True


def _curl(server: dict[str, Any], header: str | None) -> str:
    path, body = REQUESTS[server["kind"]]
    words = ["curl", "-sS", f"{server['url']}/v1/{path}"]
    if header:
        words += ["-H", header]
    words += ["-H", "Content-Type: application/json", "-d", json.dumps(body)]
    return shlex.join(words)


def _note_what_serves(session: Session, status: HostStatus) -> None:
    if not status.servers or not session.record.provisioned or session.dry:
        return
    notes = session.record.notes
    # One that is not serving now may be waiting to be restored.
    notes.served = {
        name: last for name, last in notes.served.items() if name in session.host.servers
    }
    for name, server in status.servers.items():
        notes.served[name] = Served(server.engine, server.commit, server.model_sha256)
    notes.agent = status.agent
    with suppress(OSError):
        session.record.save()
