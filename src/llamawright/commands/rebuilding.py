"""Moving hosts to a newer commit, and finding the commit that kept one from moving."""

from llamawright.agent import codec
from llamawright.agent.errors import Failure, NotPromoted
from llamawright.agent.gate.bisection import Bisection
from llamawright.agent.request import Arguments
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


def rebuild(frame: Frame, targets: Targets, if_due: bool) -> None:
    canary = Canary(names := targets.names())

    def one(own: Frame, name: str) -> None:
        promoted = rejected = False
        try:
            with own.session(load_host(name), if_due=if_due) as session:
                promoted = _in_its_turn(own, session, canary)
        except NotPromoted:
            rejected = True
            raise
        finally:
            canary.leave(name, promoted, rejected)

    if not on_each(frame, names, one) and not if_due:
        frame.terminal.note("No host has been provisioned yet.")


def _in_its_turn(frame: Frame, session: Session, canary: Canary) -> bool:
    """Returns whether anything was promoted."""
    name = session.host.name
    if session.if_due and session.host.rebuild.often_off and not access.is_on(session):
        frame.document["state"] = "off"
        return False
    if not access.status_of(session)["servers"]:
        raise Failure(f"{name} is not serving yet.", "Provision it first.")
    frame.terminal.progress("waiting for its turn")
    if first := canary.wait_for_turn(name):
        frame.document.update(state="held", held_by=first)
        frame.terminal.warn(f"not tried, since the candidate was not promoted on {first}")
        return False
    steps = run_playbook(session, "rebuild-if-due" if session.if_due else "rebuild")
    frame.document.update(steps=steps, runs=session.runs)
    if session.runs:
        access.status_of(session)  # so that --restore knows what serves now
    return any(outcome.verdict == "promoted" for run in session.runs for outcome in run.outcomes)


def bisect(frame: Frame, host: str | None, server: str | None, bad: str | None, file: str | None, yes: bool) -> None:
    path, arguments = output_file(file) if file else None, Arguments(server=server, bad=bad)
    with frame.session(load_host(host)) as session:
        changes = session.agent.pending("bisect", arguments)
        frame.document.update(host=host, dry=frame.dry, changes=changes)
        if frame.dry:
            frame.terminal.end("bisect", changes, frame.dry)
            return
        if any(change.startswith("stop ") for change in changes):
            frame.require_consent(session.host.name, changes, yes)
        frame.terminal.begin("toolchain")
        frame.terminal.end("toolchain", session.change("toolchain"), frame.dry)
        frame.terminal.begin("bisect")
        found = codec.decode(Bisection, session.agent.apply("bisect", arguments))
    frame.terminal.end("bisect", [f"{len(found.probes)} trials"], frame.dry)
    frame.document.update(codec.plain(found))
    frame.show(views.say, found.report)
    if path:
        path.write_text(found.report, encoding="utf-8")
        frame.terminal.note(f"Wrote {path}.")
