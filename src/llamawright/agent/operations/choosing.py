"""Which server an operation is for, where the user may have left that unsaid."""

from collections.abc import Collection

from ..errors import BadInput, Failure
from ..host import Host
from ..servers.state import require_started


def require_a_server(host: Host) -> None:
    if not host.state.incumbents():
        raise Failure(f"{host.spec.name} is not serving yet.", "Run `llamawright provision` first.")


def chosen_server(host: Host, name: str | None) -> str:
    require_a_server(host)
    known = list(host.state.incumbents())
    if name is None and len(known) == 1:
        return known[0]
    if name is None or name not in known:
        raise no_such_server(host, known)
    return name


def chosen_or_all(host: Host, name: str | None) -> list[str]:
    require_a_server(host)
    return [chosen_server(host, name)] if name else list(host.state.incumbents())


def chosen_chat_server(host: Host, name: str | None) -> str:
    name = _chat_server(host, name)
    require_started(host, name)
    return name


def _chat_server(host: Host, name: str | None) -> str:
    incumbents = host.state.incumbents()
    chatting = [other for other in incumbents if incumbents[other].settings.kind == "chat"]
    if not name and len(chatting) == 1:
        return chatting[0]
    name = chosen_server(host, name)
    if name not in chatting:
        raise BadInput(
            f"`{name}` is not a chat server, and only those can be tuned or benchmarked."
        )
    return name


def no_such_server(host: Host, known: Collection[str]) -> BadInput:
    cause = f"{host.spec.name} has the servers {', '.join(known)}."
    return BadInput(cause, "Name one with --server.")
