"""Destroying a VM that we made, or elsewhere removing what we installed."""

from llamawright.steps.session import Session


def pending(session: Session) -> list[str]:
    if not session.host.proxmox:
        return session.agent.pending("destroy")
    vm = session.vm.find()
    return [f"delete VM {vm.vmid} on {vm.node}, with its disks and all that is on them"] if vm else []


def apply(session: Session) -> None:
    if session.host.proxmox:
        session.vm.destroy()
    else:
        session.agent.apply("destroy")
    session.record.forget()
