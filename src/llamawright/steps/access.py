"""How to reach a host's servers from here."""

import ipaddress
import json
import shlex
from contextlib import suppress
from dataclasses import replace
from typing import Any

from llamawright.agent import codec
from llamawright.agent.answers import HostStatus, ServerStatus
from llamawright.agent.errors import BadInput
from llamawright.agent.request import Served
from llamawright.remote.runner import Unreachable
from llamawright.steps.session import Session

QUESTION = "What is the capital of France?"
REQUESTS = {
    "chat": ("chat/completions", {"messages": [{"role": "user", "content": QUESTION}]}),
    "embedding": ("embeddings", {"input": QUESTION}),
    "reranking": ("rerank", {"query": QUESTION, "documents": ["Paris is in France.", "Bread needs flour."]}),
}


def url_of(session: Session, server: ServerStatus) -> str:
    everywhere = ipaddress.ip_address(server.listen).is_unspecified
    address = session.shell.runner.address if everywhere else server.listen
    return f"http://{f'[{address}]' if ':' in address else address}:{server.port}"


def status_of(session: Session) -> dict[str, Any]:
    """The host's status as `--json` prints it."""
    status = session.agent.ask("status", HostStatus)
    servers = {name: {"url": url_of(session, each), **codec.plain(each)} for name, each in status.servers.items()}
    _keep_in_mind(session, status)
    return {**codec.plain(status), "servers": servers}


def _keep_in_mind(session: Session, status: HostStatus) -> None:
    notes = session.record.notes
    served = {name: Served(each.engine, each.commit, each.model_sha256) for name, each in status.servers.items()}
    if served and session.record.provisioned and not session.dry:
        # One that is not serving now may be waiting to be restored.
        notes.served = {name: each for name, each in notes.served.items() if name in session.host.servers} | served
        notes.agent = status.agent
        with suppress(OSError):
            session.record.save()


def last_served(session: Session) -> dict[str, Served]:
    if not session.record.notes.served:
        raise BadInput(f"This controller has not seen {session.host.name} serve.", "Leave out --restore.")
    return {
        name: replace(each, key=session.record.saved_key(name)) for name, each in session.record.notes.served.items()
    }


def curl_line(session: Session, name: str, server: dict[str, Any]) -> str:
    key = session.agent.ask("keys", dict[str, str | None])[name]
    header_file = session.record.header_file(name, key) if key else None
    login = session.shell.runner.by_hand() if ipaddress.ip_address(server["listen"]).is_loopback else []
    header = ["-H", "@-" if login else f"@{header_file}"] if header_file else []
    path, body = REQUESTS[server["kind"]]
    request = ["-H", "Content-Type: application/json", "-d", json.dumps(body)]
    curl = shlex.join(["curl", "-sS", f"{server['url']}/v1/{path}", *header, *request])
    if not login:
        return curl
    # The server listens only on the host's own loopback, so curl has to run there.
    return shlex.join([*login, curl]) + (f" < {shlex.quote(str(header_file))}" if header_file else "")


def is_on(session: Session) -> bool:
    try:
        return bool(session.shell)
    except Unreachable:
        return False
