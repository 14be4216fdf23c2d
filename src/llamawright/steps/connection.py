"""What a client needs: a base URL, a key and the models' names."""

from dataclasses import dataclass, field

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.operations.queries import Keys, Status
from llamawright.config.document import nearest
from llamawright.steps import access
from llamawright.steps.session import Session


@dataclass(frozen=True)
class Connection:
    url: str  # with no path
    key: str | None = field(repr=False)
    models: dict[str, str]  # each name, with a server's kind or `remote`

    @property
    def base_url(self) -> str:
        return f"{self.url}/v1"

    @property
    def chat_models(self) -> list[str]:
        return [name for name, kind in self.models.items() if kind in ("chat", "remote")]


def connection_to(session: Session, server: str | None) -> Connection:
    """Return the door's or, with none or for `server`, that of the server's own port."""
    status = session.agent.ask(Status())
    if not status.servers:
        raise Failure(f"{session.host.name} serves nothing yet.", "Run provision.")
    if status.door and server is None:
        url = access.url_of_door(session, status.door)
        return Connection(url, access.door_key(session), status.door.models)
    name = _chosen(list(status.servers), server)
    chosen = status.servers[name]
    key = session.agent.ask(Keys())[name]
    return Connection(access.url_of(session, chosen), key, {chosen.alias or name: chosen.kind})


def _chosen(names: list[str], server: str | None) -> str:
    if server is None and len(names) > 1:
        fix = f"Add --server with one of {', '.join(names)}, or a `door` block for one address."
        raise BadInput("Each of the host's servers has its own address.", fix)
    if server is not None and server not in names:
        raise BadInput(f"There is no server `{server}`.", nearest(server, names))
    return server or names[0]
