"""The steps from a bare host to a measured server that is kept current."""

import os
from dataclasses import replace

from llamawright.agent.operations.changes import (
    Compile,
    GetModels,
    NotePredecessors,
    Rebuild,
    Serve,
    Smoke,
    StoreNotifiers,
    Toolchain,
)
from llamawright.agent.operations.operation import texts_of
from llamawright.agent.operations.queries import CheckFit, InstallScript, TheirServers
from llamawright.agent.spec.addresses import needs_key
from llamawright.agent.spec.answers import TheirServer
from llamawright.agent.spec.door_spec import DoorSecrets
from llamawright.config.workload import workload_files
from llamawright.remote import uploads
from llamawright.remote.record import DOOR_KEY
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


def hub_token(session: Session) -> str | None:
    if session.host.hf_token:
        return session.host.hf_token.reveal("Hugging Face token")
    return os.environ.get("HF_TOKEN", "").strip() or None


def fit(session: Session) -> list[str]:
    has_models_to_get = bool(session.agent.pending(GetModels()))
    token = hub_token(session) if has_models_to_get else None
    session.agent.ask(CheckFit(session.force, token))
    return []


def models(session: Session) -> list[str]:
    planned = session.agent.pending(GetModels())
    if planned and not session.dry:
        # A rebuild goes on to a newer commit, which may have the architecture that this one lacks.
        force = session.force or not session.provisioning
        get_models = GetModels(force, hub_token(session))
        session.remember()
        while to_upload := session.agent.apply(get_models):
            uploads.send(to_upload, session.agent, session.watcher)
    return texts_of(planned)


def toolchain(session: Session) -> list[str]:
    if not session.provisioning:
        return session.change(Toolchain())
    workloads = workload_files(session.host.servers.values())
    _serve_change(session)  # a missing secret should not cost a compile
    changes = []
    if session.host.proxmox:
        changes += session.change(NotePredecessors())
    take_over = may_take_over(session)  # asked now, so that nobody must wait for a compile first
    changes += _install_with_a_password(session)
    changes += session.change(Toolchain(take_over, workloads))
    return changes


def build(session: Session) -> list[str]:
    return session.change(Compile(session.restore))


def serve(session: Session) -> list[str]:
    change = _serve_change(session)
    if not may_take_over(session):
        return session.change(change)
    if not session.dry:
        session.change(NotePredecessors())
    theirs = session.agent.ask(TheirServers())
    session.speeds_before |= {name: server.speeds for name, server in theirs.items()}
    changes = session.change(replace(change, take_over=True))
    return changes + [f"take over from {server.title}" for server in theirs.values()]


def smoke(session: Session) -> list[str]:
    return session.change(Smoke())


def _serve_change(session: Session) -> Serve:
    door = session.host.door
    given = session.host.server_keys
    return Serve(
        restore=session.restore,
        consent=session.consent,
        door=door.revealed(session.record.saved_key(DOOR_KEY)) if door else DoorSecrets(),
        keys={name: key.reveal(f"key of `{name}`") for name, key in given.items()},
    )


def _install_with_a_password(session: Session) -> list[str]:
    """Install the tools that the agent cannot. It names whatever is still missing afterwards."""
    if session.dry or session.agent.setup.scope == "system":
        return []
    script = session.agent.ask(InstallScript())
    if not script or not session.shell.can_be_root:
        return []
    session.watcher.progress("installing the build tools")
    status = session.shell.run(script, as_root=True, on_line=lambda line: None)
    return ["install the build tools"] if status == 0 else []


def rebuild(session: Session) -> list[str]:
    return session.change(Rebuild(if_due=session.if_due, dry=session.dry, consent=session.consent))


def notifications(session: Session) -> list[str]:
    notifiers = tuple(notifier.revealed() for notifier in session.host.notify)
    return session.change(StoreNotifiers(notifiers))
