"""Moving hosts to a newer commit, and finding the commit that kept one from moving."""

from llamawright.agent.errors import Failure, NotPromoted
from llamawright.agent.operations.changes import Bisect, Toolchain
from llamawright.agent.operations.operation import texts_of
from llamawright.agent.store import codec
from llamawright.commands.canary import Canary
from llamawright.commands.fleet import on_each
from llamawright.commands.frame import Frame
from llamawright.commands.targets import Targets
from llamawright.commands.values import output_file
from llamawright.config.loading import load_host
from llamawright.display import views
from llamawright.steps import access
from llamawright.steps.runner import run_playbook
from llamawright.steps.session import Session


def rebuild(frame: Frame, targets: Targets, if_due: bool, yes: bool, force: bool) -> None:
    names = targets.names()
    canary = Canary(names)

    def rebuild_host(frame: Frame, name: str) -> None:
        promoted = False
        rejected = False
        try:
            with frame.session(load_host(name), if_due=if_due, yes=yes, force=force) as session:
                promoted = _rebuild_in_its_turn(frame, session, canary)
        except NotPromoted:
            rejected = True
            raise
        finally:
            canary.leave(name, promoted, rejected)

    on_each(frame, names, rebuild_host)
    if not names and not if_due:
        frame.terminal.note("No host has been provisioned yet.")


def _rebuild_in_its_turn(frame: Frame, session: Session, canary: Canary) -> bool:
    """Returns whether anything was promoted."""
    name = session.host.name
    if session.if_due and session.host.rebuild.often_off and not access.is_on(session):
        frame.document["state"] = "off"
        return False
    if not access.status_of(session)["servers"]:
        raise Failure(f"{name} is not serving yet.", "Provision it first.")
    frame.terminal.progress("waiting for its turn")
    if rejected_on := canary.wait_for_turn(name):
        frame.document.update(state="held", held_by=rejected_on)
        frame.terminal.warn(f"not tried, since the candidate was not promoted on {rejected_on}")
        return False
    steps = run_playbook(session, "rebuild-if-due" if session.if_due else "rebuild")
    frame.document.update(steps=steps, runs=session.runs)
    if session.runs:
        access.status_of(session)  # so that --restore knows what serves now
    verdicts = {outcome.verdict for run in session.runs for outcome in run.final_outcomes}
    return "promoted" in verdicts


def bisect(
    frame: Frame, host: str | None, server: str | None, bad: str | None, file: str | None, yes: bool
) -> None:
    path = output_file(file) if file else None
    search = Bisect(server, bad)
    with frame.session(load_host(host)) as session:
        planned = session.agent.pending(search)
        frame.document.update(host=session.host.name, dry=frame.dry, changes=texts_of(planned))
        if frame.dry:
            frame.terminal.end("bisect", texts_of(planned), frame.dry)
            return
        frame.require_consent_to_downtime(session.host.name, planned, yes)
        frame.terminal.begin("toolchain")
        installed = session.change(Toolchain())
        frame.terminal.end("toolchain", installed, frame.dry)
        frame.terminal.begin("bisect")
        bisection = session.agent.apply(search)
    frame.terminal.end("bisect", [f"{len(bisection.probes)} trials"], frame.dry)
    frame.document.update(codec.plain(bisection))
    frame.show(views.say, bisection.report)
    if path:
        path.write_text(bisection.report, encoding="utf-8")
        frame.terminal.note(f"Wrote {path}.")
