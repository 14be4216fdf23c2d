"""Destroying a VM that we made, or elsewhere removing what we installed."""

from llamawright.agent.operations.changes import Destroy
from llamawright.agent.operations.operation import texts_of
from llamawright.steps.session import Session


def pending(session: Session) -> list[str]:
    if not _made_the_vm(session):
        return texts_of(session.agent.pending(Destroy()))
    vm = session.vm.find()
    return (
        [f"delete VM {vm.vmid} on {vm.node}, with its disks and all that is on them"] if vm else []
    )


def apply(session: Session) -> None:
    if _made_the_vm(session):
        session.vm.destroy()
    else:
        session.agent.apply(Destroy())
    session.record.forget()


def _made_the_vm(session: Session) -> bool:
    return session.host.proxmox is not None and not session.host.proxmox.adopt
