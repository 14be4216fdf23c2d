"""Bringing hosts to what their files say, and taking that away again."""

from functools import partial

from llamawright.agent.answers import Site
from llamawright.agent.errors import Failure
from llamawright.agent.request import Arguments
from llamawright.commands.fleet import on_named
from llamawright.commands.frame import Frame
from llamawright.commands.targets import Targets
from llamawright.config.host_file import HostFile
from llamawright.config.loading import load_host
from llamawright.display import views
from llamawright.steps import access, teardown
from llamawright.steps.runner import run_playbook
from llamawright.steps.session import Session
from llamawright.steps.units import advice_on_staying_up


def provision(frame: Frame, targets: Targets, playbook: str | None, yes: bool, force: bool, restore: bool) -> None:
    def one(own: Frame, host: HostFile) -> None:
        with own.session(host, provisioning=True, yes=yes, force=force) as session:
            session.restore = access.last_served(session) if restore else {}
            steps = run_playbook(session, playbook or host.playbook)
            own.document.update(host=host.name, dry=own.dry, changed=any(each.changes for each in steps), steps=steps)
            if not own.dry:
                session.remember()
                _show_servers(own, session)

    on_named(frame, targets, one)


def plan(frame: Frame, targets: Targets, playbook: str | None) -> None:
    def one(own: Frame, host: HostFile) -> None:
        with own.session(host, provisioning=True) as session:
            steps, vm = run_playbook(session, playbook or host.playbook), session.vm_plan
        changes = vm.changes if vm else []
        differences = [{"setting": each.setting, "now": each.now, "wanted": each.wanted} for each in changes]
        own.document.update(host=host.name, changed=any(each.changes for each in steps), steps=steps)
        own.document.update(vm=differences, restarts_vm=bool(vm and vm.needs_restart))
        own.show(views.plan, own.document)

    on_named(frame, targets, one)


def rollback(frame: Frame, targets: Targets, server: str | None, to: str | None) -> None:
    on_named(frame, targets, partial(_one_change, "rollback", Arguments(server=server, generation=to)))


def gc(frame: Frame, targets: Targets) -> None:
    on_named(frame, targets, partial(_one_change, "gc", Arguments()))


def destroy(frame: Frame, host: str | None, yes: bool) -> None:
    with frame.session(load_host(host)) as session:
        changes = teardown.pending(session)
        if changes and not frame.dry:
            frame.require_consent(session.host.name, changes, yes)
            teardown.apply(session)
    frame.terminal.end("destroy", changes, frame.dry)
    frame.document.update(host=host, dry=frame.dry, changes=changes)


def _one_change(subject: str, arguments: Arguments, frame: Frame, host: HostFile) -> None:
    frame.terminal.begin(subject)
    with frame.session(host) as session:
        changes = session.change(subject, arguments)
        if session.runs:
            access.status_of(session)  # so that --restore knows what serves now
    frame.terminal.end(subject, changes, frame.dry)
    frame.document.update(host=host.name, dry=frame.dry, changes=changes, runs=session.runs)


def _show_servers(frame: Frame, session: Session) -> None:
    servers = frame.document["servers"] = access.status_of(session)["servers"]
    for name, server in servers.items():
        if not server["healthy"]:
            raise Failure(f"The server `{name}` does not answer.", "The logs task shows why.")
        server["curl"] = access.curl_line(session, name, server)
    for line in advice_on_staying_up(session.agent.ask("site", Site)):
        frame.terminal.note(line)
    for name, server in servers.items():
        server["speeds_before"] = session.speeds_before.get(name) or None
        frame.show(views.serving, name, server, server["curl"])
