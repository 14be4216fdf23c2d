"""The command that a stranger runs first."""

from llamawright.agent import codec
from llamawright.agent.errors import BadInput
from llamawright.commands.fleet import on_named
from llamawright.commands.frame import Frame
from llamawright.commands.targets import Targets, to_look_at
from llamawright.display import health
from llamawright.steps.doctor import diagnosis_of


def doctor(frame: Frame, targets: Targets, ssh: str | None, local: bool) -> None:
    def examine(own: Frame, host: str | None) -> None:
        own.terminal.begin("doctor")
        with to_look_at(own, host, ssh, scope=None) as session:  # as root, where that takes no password
            found = diagnosis_of(session)
        own.document.update(codec.plain(found))
        own.show(health.diagnosis, found)

    if targets.are_named + (ssh is not None) + local > 1 or ssh == "":
        raise BadInput("Which machine?", "Give one of --host NAME, --ssh USER@ADDRESS and --local.")
    if targets.are_named:
        on_named(frame, targets, lambda own, host: examine(own, host.name))
    else:
        examine(frame, None)
