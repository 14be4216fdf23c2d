"""The tasks that change a host. All of them honour --dry."""

from invoke.context import Context

from llamawright.agent.answers import Site
from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.request import Arguments
from llamawright.config.loading import load_host
from llamawright.display import views
from llamawright.steps import access, teardown
from llamawright.steps.runner import run_playbook
from llamawright.steps.session import Session
from llamawright.steps.units import advice_on_staying_up
from llamawright.tasks.frame import Frame, command, framed, named_or_provisioned


@command(
    playbook="A playbook to run in place of the host file's.",
    force="Go on with a model that seems not to fit, or whose architecture the engine seems to lack.",
)
def provision(
    context: Context,
    host: str | None = None,
    playbook: str | None = None,
    yes: bool = False,
    json: bool = False,
    force: bool = False,
) -> None:
    """Make a host serve what its host file says. With --dry, only say what that would take."""
    with (
        framed(context, json) as frame,
        frame.session(load_host(host), provisioning=True, yes=yes, force=force) as session,
    ):
        steps = run_playbook(session, playbook or session.host.playbook)
        frame.document.update(host=host, dry=frame.dry, changed=any(each.changes for each in steps), steps=steps)
        if not frame.dry:
            session.remember()
            _show_servers(frame, session)


@command(playbook="A playbook to follow in place of the host file's.")
def plan(context: Context, host: str | None = None, playbook: str | None = None, json: bool = False) -> None:
    """Show how the VM and the guest differ from the host file, and what takes a restart. Changes nothing."""
    with framed(context, json, dry=True) as frame, frame.session(load_host(host), provisioning=True) as session:
        steps, vm = run_playbook(session, playbook or session.host.playbook), session.vm_plan
        differences = (
            [{"setting": each.setting, "now": each.now, "wanted": each.wanted} for each in vm.changes] if vm else []
        )
        frame.document.update(host=host, changed=any(each.changes for each in steps), steps=steps)
        frame.document.update(vm=differences, restarts_vm=bool(vm and vm.needs_restart))
        frame.show(views.plan, frame.document)


@command(if_due="Only if a trigger says so, as the host's own timer does; silent otherwise.")
def rebuild(
    context: Context, host: str | None = None, if_due: bool = False, yes: bool = False, json: bool = False
) -> None:
    """Build the newest commit beside the running server, and serve it if it passes the gate."""
    with framed(context, json, quiet=if_due) as frame:
        hosts = frame.document["hosts"] = {}
        for name in named_or_provisioned(host):
            with frame.catching(hosts.setdefault(name, {})), frame.session(load_host(name), if_due=if_due) as session:
                if host is None and not if_due:
                    frame.terminal.note(f"{name}:")
                if if_due and session.host.rebuild.often_off and not access.is_on(session):
                    hosts[name]["state"] = "off"
                    continue
                if not access.status_of(session)["servers"]:
                    raise Failure(f"{name} is not serving yet.", "Provision it first.")
                steps = run_playbook(session, "rebuild-if-due" if if_due else "rebuild")
                hosts[name].update(steps=steps, runs=session.runs)
        if not hosts and not if_due:
            frame.terminal.note("No host has been provisioned yet.")


@command(to="The generation to go back to; the one before, by default.")
def rollback(
    context: Context,
    host: str | None = None,
    server: str | None = None,
    to: str | None = None,
    yes: bool = False,
    json: bool = False,
) -> None:
    """Go back to the previous binary, arguments and model. The timer does not undo it."""
    with framed(context, json) as frame, frame.session(load_host(host)) as session:
        _one_change(frame, session, "rollback", Arguments(server=server, generation=to))


@command()
def gc(context: Context, host: str | None = None, yes: bool = False, json: bool = False) -> None:
    """Free disk space, keeping the generations in use and the last few before them."""
    with framed(context, json) as frame, frame.session(load_host(host)) as session:
        _one_change(frame, session, "gc", Arguments())


@command()
def destroy(context: Context, host: str | None = None, yes: bool = False, json: bool = False) -> None:
    """Delete the VM that llamawright made; on any other host, remove only what it installed."""
    with framed(context, json) as frame, frame.session(load_host(host)) as session:
        changes = teardown.pending(session)
        if changes and not frame.dry:
            agreed = yes or frame.terminal.confirm(f"On {host}: {'; '.join(changes)}?")
            if agreed is None:
                raise BadInput(f"This would {'; '.join(changes)}.", "Add --yes, since there is no terminal to ask on.")
            if not agreed:
                raise Failure("Nothing was changed.")
            teardown.apply(session)
        frame.terminal.end("destroy", changes, frame.dry)
        frame.document.update(host=host, dry=frame.dry, changes=changes)


def _one_change(frame: Frame, session: Session, subject: str, arguments: Arguments) -> None:
    frame.terminal.begin(subject)
    changes = session.change(subject, arguments)
    frame.terminal.end(subject, changes, frame.dry)
    frame.document.update(host=session.host.name, dry=frame.dry, changes=changes, runs=session.runs)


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
