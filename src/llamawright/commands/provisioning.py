"""Bringing hosts to what their files say, and taking that away again."""

from contextlib import suppress
from functools import partial
from typing import Any

from llamawright.agent.errors import Failure
from llamawright.agent.host import Consent
from llamawright.agent.operations.changes import (
    BeginOwnBuild,
    CollectGarbage,
    Rollback,
    ServeOwnBuild,
)
from llamawright.agent.operations.operation import Change
from llamawright.agent.operations.queries import Compare, DescribeUnitContext
from llamawright.agent.spec.answers import Differences
from llamawright.agent.store import codec
from llamawright.commands.fleet import on_named
from llamawright.commands.frame import Frame
from llamawright.commands.targets import NO_NAME, Targets
from llamawright.config.host_file import HostFile
from llamawright.config.loading import load_host
from llamawright.display import plans, views
from llamawright.steps import access, teardown
from llamawright.steps.runner import StepResult, run_playbook
from llamawright.steps.session import Session
from llamawright.steps.units import add_missing_units, advice_on_leaving, advice_on_staying_up


def provision(
    frame: Frame,
    targets: Targets,
    playbook: str | None,
    yes: bool,
    force: bool,
    consent: Consent,
    restore: bool,
    wait: bool = False,
) -> None:
    def provision_host(frame: Frame, host: HostFile) -> None:
        with frame.session(
            host, provisioning=True, applies_the_file=True, yes=yes, force=force, consent=consent
        ) as session:
            if restore:
                session.restore = access.last_served(session)
            try:
                steps = run_playbook(session, playbook or host.playbook)
            finally:
                frame.document["left_undone"] = _left_undone(session)
            if wait and not frame.dry:
                steps.append(_wait_for_own_build(session))
            changed = any(step.changes for step in steps)
            frame.document.update(host=host.name, dry=frame.dry, changed=changed, steps=steps)
            if not frame.dry:
                session.remember()
                _show_servers(frame, session)
                session.require_all_done()

    on_named(frame, targets, provision_host)


def plan(frame: Frame, targets: Targets, playbook: str | None) -> None:
    def plan_host(frame: Frame, host: HostFile) -> None:
        with frame.session(host, provisioning=True, applies_the_file=True) as session:
            steps = run_playbook(session, playbook or host.playbook)
            found = Differences([], {}) if session.awaits_vm else session.agent.ask(Compare())
        vm_plan = session.vm_plan
        differences = [
            {"setting": change.setting, "now": change.now, "wanted": change.wanted}
            | ({} if change.needs_restart else {"at_once": True})
            for change in (vm_plan.changes if vm_plan else [])
        ]
        frame.document.update(
            host=host.name,
            changed=any(step.changes for step in steps),
            steps=steps,
            kind=host.proxmox.kind if host.proxmox else None,
            vm=differences,
            **codec.plain(found),
            restarts_vm=vm_plan is not None and vm_plan.needs_restart,
            left_undone=_left_undone(session),
        )
        frame.show(plans.show, frame.document)

    on_named(frame, targets, plan_host)


def _left_undone(session: Session) -> list[dict[str, str]]:
    return [{"cause": failure.cause, "fix": failure.fix} for failure in session.left_undone]


def rollback(frame: Frame, targets: Targets, server: str | None, to: str | None) -> None:
    make_change(frame, targets, Rollback(server, generation=to))


def gc(frame: Frame, targets: Targets) -> None:
    make_change(frame, targets, CollectGarbage())


def destroy(frame: Frame, host: str | None, yes: bool) -> None:
    advice = []
    with frame.session(load_host(host or NO_NAME)) as session:  # never by default
        changes = teardown.pending(session)
        if changes and not frame.dry:
            frame.require_consent(session.host.name, changes, yes)
            advice = advice_on_leaving(session)
            teardown.apply(session)
    frame.terminal.end("destroy", changes, frame.dry)
    for line in advice:
        frame.terminal.note(line)
    frame.document.update(host=host, dry=frame.dry, changes=changes)


def make_change(frame: Frame, targets: Targets, change: Change[Any]) -> None:
    on_named(frame, targets, partial(_make_change, change))


def _make_change(change: Change[Any], frame: Frame, host: HostFile) -> None:
    frame.terminal.begin(change.subject)
    with frame.session(host) as session:
        changes = session.change(change)
        if changes and not frame.dry:
            with suppress(Failure):  # the way out must work, whatever else is wrong
                add_missing_units(session)
        if session.runs:
            access.status_of(session)  # so that --restore knows what serves now
    frame.terminal.end(change.subject, changes, frame.dry)
    frame.document.update(host=host.name, dry=frame.dry, changes=changes, runs=session.runs)


def _wait_for_own_build(session: Session) -> StepResult:
    session.watcher.begin("wait")
    changes = session.change(ServeOwnBuild(session.consent))
    session.watcher.end("wait", changes, dry=False)
    return StepResult("wait", changes)


def _begin_own_build(frame: Frame, session: Session, has_a_door: bool) -> None:
    session.change(BeginOwnBuild())
    name = session.host.name
    gap = "" if has_a_door else " With no door, its port closes while the model loads again."
    frame.terminal.note(
        "Upstream's prebuilt archive serves for now. This machine compiles its own build in the "
        f"background, which takes over once it has passed the same checks.{gap}"
    )
    frame.terminal.note(f"To see its progress: {views.command_line('status', name)}")
    frame.terminal.note(f"To wait for it: {views.command_line('provision', name)} --wait")


def _show_servers(frame: Frame, session: Session) -> None:
    status = access.status_of(session)
    servers = status["servers"]
    frame.document["servers"] = servers
    for name, server in servers.items():
        if not server["healthy"] and not server["stopped"]:
            raise Failure(
                f"The server `{name}` does not answer.",
                f"`llamawright logs --server {name}` shows why.",
            )
        server["curl"] = access.curl_line(session, name, server)
    unit_context = session.agent.ask(DescribeUnitContext())
    for line in advice_on_staying_up(unit_context):
        frame.terminal.note(line)
    if any(server["awaits_own_build"] for server in servers.values()):
        _begin_own_build(frame, session, has_a_door=bool(status["door"]))
    for name, server in servers.items():
        if server["search_waits"]:
            frame.terminal.note(f"`{name}` will now tune itself, whenever the machine is idle.")
    for name, server in servers.items():
        server["speeds_before"] = session.speeds_before.get(name) or None
        if not server["stopped"]:
            frame.show(views.serving, name, server, None if status["door"] else server["curl"])
    if servers and (door := status["door"]):
        door["curl"] = access.curl_line_of_door(session, door)
        frame.document["door"] = door
        frame.show(views.door, session.host.name, door)
