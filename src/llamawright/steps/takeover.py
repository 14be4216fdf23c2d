"""Asking whether our server may replace one of the user's own, on the port that both want."""

from llamawright.agent.operations.queries import TheirServers
from llamawright.agent.spec.addresses import needs_key
from llamawright.agent.spec.answers import TheirServer
from llamawright.steps.session import Session


def may_take_over(session: Session) -> bool:
    """Ask, once in a session, if there is such a server."""
    if session.take_over is None:
        session.take_over = _ask(session)
    return session.take_over


def _ask(session: Session) -> bool:
    theirs = session.agent.ask(TheirServers())
    if not theirs:
        return False
    for name, server in theirs.items():
        _warn_of_another_key(session, name, server)
    titles = " and ".join(server.title for server in theirs.values())
    return session.dry or session.agrees(
        f"Take over from {titles}, once the new server has passed the gate? "
        "Yours comes back if it fails."
    )


def _warn_of_another_key(session: Session, name: str, theirs: TheirServer) -> None:
    if theirs.has_key == needs_key(session.host.servers[name]):
        return
    has = "an API key" if theirs.has_key else "no API key"
    setting = "api_key: true" if theirs.has_key else "api_key: false"
    session.watcher.warn(f"Your server has {has}, unlike `{name}`. To keep that: `{setting}`")
