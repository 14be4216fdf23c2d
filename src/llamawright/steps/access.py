"""How clients reach a host's servers: URLs, keys and the models' names."""

import json
import shlex
from contextlib import suppress
from dataclasses import dataclass, field, replace
from ipaddress import ip_address
from typing import Any

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.operations.queries import DoorKey, Keys, ListModels, Status
from llamawright.agent.spec.addresses import Address
from llamawright.agent.spec.answers import (
    DoorStatus,
    HostStatus,
    NamedKey,
    OfferedModel,
    ServerStatus,
)
from llamawright.agent.spec.request import Served
from llamawright.agent.store import codec
from llamawright.config.document import nearest
from llamawright.remote.record import door_key_file
from llamawright.remote.runner import Unreachable
from llamawright.steps.session import Session

QUESTION = "What is the capital of France?"
DOCUMENTS = ["Paris is in France.", "Bread needs flour."]
REQUESTS: dict[str, tuple[str, dict[str, Any]]] = {
    "chat": ("chat/completions", {"messages": [{"role": "user", "content": QUESTION}]}),
    "embedding": ("embeddings", {"input": QUESTION}),
    "reranking": ("rerank", {"query": QUESTION, "documents": DOCUMENTS}),
}


def url_of(session: Session, server: ServerStatus) -> str:
    return f"http://{Address(_seen_from_here(session, server.listen), server.port)}"


def url_of_door(session: Session, door: DoorStatus) -> str:
    scheme = "https" if door.tls else "http"
    hostname = door.hostname or _seen_from_here(session, door.listen)
    return f"{scheme}://{Address(hostname, door.port)}"


def door_key(session: Session, name: str | None = None) -> NamedKey | None:
    """Ask for one of the door's keys, and keep it for curl, and for a host that has lost it."""
    key = session.agent.ask(DoorKey(name))
    if key and not session.dry:
        session.record.header_file(door_key_file(key.name), key.value)
    return key


def status_of(session: Session) -> dict[str, Any]:
    """Return the host's status as `--json` prints it, and note what it serves for a restore."""
    status = session.agent.ask(Status())
    _note_what_serves(session, status)
    document: dict[str, Any] = codec.plain(status)
    document["servers"] = {
        name: {"url": url_of(session, server), **codec.plain(server)}
        for name, server in status.servers.items()
    }
    if status.door:
        document["door"]["url"] = url_of_door(session, status.door)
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
    return _curl_line(session, name, session.agent.ask(Keys())[name], server)


def curl_line_of_door(session: Session, door: dict[str, Any]) -> str:
    key = door_key(session)
    model, kind = next(iter((key.models if key and key.models else door["models"]).items()))
    file, value = (door_key_file(key.name), key.value) if key else ("", None)
    return _curl_line(session, file, value, door | {"kind": kind, "asks": model})


def _curl_line(session: Session, name: str, key: str | None, server: dict[str, Any]) -> str:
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


def _seen_from_here(session: Session, listen: str) -> str:
    return session.shell.runner.address if ip_address(listen).is_unspecified else listen


def _curl(server: dict[str, Any], header: str | None) -> str:
    path, body = REQUESTS[server["kind"]]
    if "asks" in server:
        body = {"model": server["asks"], **body}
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


@dataclass(frozen=True)
class Connection:
    url: str  # with no path
    key: str | None = field(repr=False)
    models: dict[str, OfferedModel]  # by each name
    is_a_door: bool = False
    wait: int = 0  # the seconds for which a request may be kept waiting

    @property
    def base_url(self) -> str:
        return f"{self.url}/v1"

    @property
    def chat_models(self) -> dict[str, OfferedModel]:
        """Each once, by its first name."""
        return {name: each for name, each in self.models.items() if each.chats and not each.same_as}


def connection_to(session: Session, server: str | None, key_name: str | None) -> Connection:
    """Return the door's or, with none or for `server`, that of the server's own port."""
    status = session.agent.ask(Status())
    if not status.servers:
        raise Failure(f"{session.host.name} serves nothing yet.", "Run `llamawright provision`.")
    if status.door and server is None:
        url = url_of_door(session, status.door)
        named = door_key(session, key_name)
        models = session.agent.ask(ListModels(key_name))
        key = named.value if named else None
        return Connection(url, key, models, is_a_door=True, wait=status.door.wait)
    if key_name:
        raise BadInput("Only a door has keys by name.", "Leave out --key, or --server.")
    name = _chosen(list(status.servers), server)
    url = url_of(session, status.servers[name])
    key = session.agent.ask(Keys())[name]
    return Connection(url, key, session.agent.ask(ListModels(server=name)))


def _chosen(names: list[str], server: str | None) -> str:
    if server is None and len(names) > 1:
        fix = f"Add --server with one of {', '.join(names)}, or a `door` block for one address."
        raise BadInput("Each of the host's servers has its own address.", fix)
    if server is not None and server not in names:
        raise BadInput(f"There is no server `{server}`.", nearest(server, names))
    return server or names[0]
