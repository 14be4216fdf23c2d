"""Moving hosts to a newer commit, and finding the commit that kept one from moving."""

import threading
import time
from collections.abc import Sequence

from llamawright.agent.errors import Failure, NotPromoted
from llamawright.agent.host import Consent
from llamawright.agent.operations.changes import Bisect
from llamawright.agent.operations.operation import texts_of
from llamawright.agent.store import codec
from llamawright.commands.fleet import on_each
from llamawright.commands.frame import Frame
from llamawright.commands.targets import Targets
from llamawright.commands.values import output_file
from llamawright.config.loading import load_host
from llamawright.display import views
from llamawright.steps import access, serving
from llamawright.steps.runner import run_playbook
from llamawright.steps.session import Session

GRACE_SECONDS = 3  # for a host that was named earlier to answer, and so to be the one
POLL_SECONDS = 0.2  # nothing announces the end of the grace


class Canary:
    """Holds the other hosts back until one has promoted or rejected the rebuild.

    Each host calls `wait_for_turn` once it is ready, and `leave` however it ends.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._queue = list(names)
        self._ready: set[str] = set()
        self._trying: str | None = None
        self._proved = False
        self._rejected_by: str | None = None
        self._changed = threading.Condition()
        self._grace_ends = time.monotonic() + GRACE_SECONDS

    def wait_for_turn(self, name: str) -> str | None:
        """Wait until this host may rebuild, or return the host whose rejection holds it back."""
        with self._changed:
            self._ready.add(name)
            while not (self._proved or self._rejected_by):
                if self._trying is None and self._next() == name:
                    self._trying = name
                    break
                self._changed.wait(POLL_SECONDS)
            return self._rejected_by

    def leave(self, name: str, promoted: bool = False, rejected: bool = False) -> None:
        """Record how a host ended.

        One with neither verdict, as one that had nothing to do, has proved nothing: the next tries.
        """
        with self._changed:
            self._queue.remove(name)
            if self._trying == name:
                self._trying = None
                self._proved = promoted
                self._rejected_by = name if rejected else None
            self._changed.notify_all()

    def _next(self) -> str:
        """The host to try next: the first named, or after the grace, the first that is ready."""
        if time.monotonic() < self._grace_ends:
            return self._queue[0]
        return next(name for name in self._queue if name in self._ready)


def rebuild(frame: Frame, targets: Targets, if_due: bool, force: bool, consent: Consent) -> None:
    names = targets.names()
    canary = Canary(names)

    def rebuild_host(frame: Frame, name: str) -> None:
        promoted = False
        rejected = False
        try:
            with frame.session(
                load_host(name),
                if_due=if_due,
                applies_the_file=not if_due,
                force=force,
                consent=consent,
            ) as session:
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
        raise Failure(
            f"{name} is not serving yet.", f"Run `llamawright provision --host {name}` first."
        )
    frame.terminal.progress("waiting for its turn")
    if rejected_on := canary.wait_for_turn(name):
        frame.document.update(state="held", held_by=rejected_on)
        frame.terminal.warn(f"not tried, since the new build did not pass on {rejected_on}")
        return False
    steps = run_playbook(session, "rebuild-if-due" if session.if_due else "rebuild")
    frame.document.update(steps=steps, runs=session.runs)
    if session.runs:
        access.status_of(session)  # so that --restore knows what serves now
    session.require_all_done()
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
        installed = serving.toolchain(session)
        frame.terminal.end("toolchain", installed, frame.dry)
        frame.terminal.begin("bisect")
        bisection = session.agent.apply(search)
    frame.terminal.end("bisect", [f"{len(bisection.probes)} trials"], frame.dry)
    frame.document.update(codec.plain(bisection))
    frame.show(views.say, bisection.report)
    if path:
        path.write_text(bisection.report, encoding="utf-8")
        frame.terminal.note(f"Wrote {path}.")
