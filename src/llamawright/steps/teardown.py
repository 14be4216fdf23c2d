"""Destroying a VM that we made, or elsewhere removing what we installed."""

from llamawright.agent.operations.changes import Destroy
from llamawright.agent.operations.operation import texts_of
from llamawright.steps.session import Session


def pending(session: Session) -> list[str]:
    if not session.owns_machine:
        return texts_of(session.agent.pending(Destroy()))
    instance = session.machine.find()
    if instance is None:
        return []
    return [f"delete {instance.label} on {instance.node}, with its disks and all that is on them"]


def apply(session: Session) -> None:
    if session.owns_machine:
        session.machine.destroy()
    else:
        session.agent.apply(Destroy())
    session.record.forget()
