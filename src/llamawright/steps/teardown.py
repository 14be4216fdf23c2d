"""Destroying a VM that we made, or elsewhere removing what we installed."""

from llamawright.agent.operations.changes import Destroy
from llamawright.agent.operations.operation import texts_of
from llamawright.steps.session import Session


def pending(session: Session) -> list[str]:
    if session.owns_machine:
        return session.machine.deletion()
    return texts_of(session.agent.pending(Destroy()))


def apply(session: Session) -> None:
    if session.owns_machine:
        session.machine.destroy()
    else:
        session.agent.apply(Destroy())
    session.record.forget()
