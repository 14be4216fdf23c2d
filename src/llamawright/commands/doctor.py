"""The command that a stranger runs first."""

from llamawright.agent import codec
from llamawright.agent.errors import BadInput
from llamawright.commands.fleet import on_named
from llamawright.commands.frame import Frame
from llamawright.commands.targets import Targets, to_look_at
from llamawright.display import health
from llamawright.steps.doctor import diagnosis_of


def doctor(frame: Frame, targets: Targets, ssh: str | None, local: bool) -> None:
    ways_given = [targets.are_named, ssh is not None, local]
    if ways_given.count(True) > 1 or ssh == "":
        raise BadInput("Which machine?", "Give one of --host NAME, --ssh USER@ADDRESS and --local.")
    if targets.are_named:
        on_named(frame, targets, lambda frame, host: _examine(frame, host.name, ssh=None))
    else:
        _examine(frame, host=None, ssh=ssh)


def _examine(frame: Frame, host: str | None, ssh: str | None) -> None:
    frame.terminal.begin("doctor")
    # With no scope, it looks as root where that takes no password.
    with to_look_at(frame, host, ssh, scope=None) as session:
        diagnosis = diagnosis_of(session)
    frame.document.update(codec.plain(diagnosis))
    frame.show(health.diagnosis, diagnosis)
