"""The steps from a bare host to a measured server."""

from dataclasses import replace

from llamawright.agent.operations.changes import Compile, NotePredecessors, Serve, Smoke, Toolchain
from llamawright.agent.operations.queries import InstallScript, TheirServers
from llamawright.agent.spec.door_spec import DoorSecrets
from llamawright.config.workload import workload_files
from llamawright.remote.record import DOOR_KEY
from llamawright.steps.session import Session
from llamawright.steps.takeover import may_take_over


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
