"""Starting and stopping servers and jobs, and bringing a host back from a lost state."""

from llamawright.agent.operations.changes import Cancel, Recover, Restart, Start, Stop
from llamawright.agent.operations.operation import texts_of
from llamawright.commands.frame import Frame
from llamawright.commands.provisioning import make_change
from llamawright.commands.targets import Targets
from llamawright.config.loading import load_host
from llamawright.steps.runner import run_playbook


def start(frame: Frame, targets: Targets, server: str | None) -> None:
    make_change(frame, targets, Start(server))


def stop(frame: Frame, targets: Targets, server: str | None, force: bool) -> None:
    make_change(frame, targets, Stop(server, force))


def restart(frame: Frame, targets: Targets, server: str | None, force: bool) -> None:
    make_change(frame, targets, Restart(server, force))


def cancel(frame: Frame, targets: Targets) -> None:
    make_change(frame, targets, Cancel())


def recover(frame: Frame, name: str | None, yes: bool) -> None:
    host = load_host(name)
    with frame.session(host, provisioning=True) as session:
        planned = session.agent.pending(Recover())
        frame.document.update(host=host.name, dry=frame.dry, changes=texts_of(planned), steps=[])
        is_afresh = any(change.stops_server for change in planned) and not frame.dry
        if is_afresh:
            frame.require_consent(host.name, texts_of(planned), yes)
        frame.terminal.begin("recover")
        frame.terminal.end("recover", session.change(Recover()), frame.dry)
        if is_afresh:  # what now stands for each server has yet to pass the gate
            frame.document["steps"] = run_playbook(session, host.playbook)
