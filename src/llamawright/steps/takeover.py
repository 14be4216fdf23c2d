"""The steps that may meet a server of the user's own on the port that they want."""

from llamawright.agent.addresses import needs_key
from llamawright.agent.answers import TheirServer
from llamawright.agent.request import Arguments
from llamawright.steps.session import Session


def toolchain(session: Session) -> list[str]:
    """The question comes here, so that nobody has to wait for a compile before they can answer it."""
    if not session.provisioning:
        return session.change("toolchain")
    noted = session.change("predecessors") if session.host.proxmox else []
    arguments = Arguments(take_over=_agreed(session))
    return noted + _install_with_a_password(session) + session.change("toolchain", arguments)


def serve(session: Session) -> list[str]:
    if not _agreed(session):
        return session.change("serve")
    if not session.dry:
        session.change("predecessors")
    theirs = _theirs(session)
    session.speeds_before |= {name: each.speeds for name, each in theirs.items()}
    changes = session.change("serve", Arguments(take_over=True))
    return [*changes, *(f"take over from {each.title}" for each in theirs.values())]


def _install_with_a_password(session: Session) -> list[str]:
    """What is still missing afterwards, the agent names."""
    if session.dry or session.agent.setup.scope == "system" or not (script := session.agent.ask("install", str)):
        return []
    if not session.shell.can_be_root:
        return []
    session.watcher.progress("installing the build tools")
    return ["install the build tools"] * (session.shell.run(script, True, lambda line: None) == 0)


def _theirs(session: Session) -> dict[str, TheirServer]:
    return session.agent.ask("theirs", dict[str, TheirServer])


def _agreed(session: Session) -> bool:
    if session.take_over is None:
        theirs = _theirs(session)
        for name, each in theirs.items():
            if each.has_key != needs_key(session.host.servers[name]):
                has, fix = ("an", "true") if each.has_key else ("no", "false")
                session.watcher.warn(f"Your server has {has} API key, unlike `{name}`. To keep that: `api_key: {fix}`")
        titles = " and ".join(each.title for each in theirs.values())
        question = f"Take over from {titles}, once the new server has passed the gate? Yours comes back if it fails."
        session.take_over = bool(theirs) and (session.dry or session.agrees(question))
    return session.take_over
