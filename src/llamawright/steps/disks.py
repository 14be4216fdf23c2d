"""Seeing that a guest's file system grows with its disk, and saying so until it has."""

from contextlib import suppress
from typing import TYPE_CHECKING

from llamawright.agent.errors import Failure
from llamawright.proxmox import options
from llamawright.remote.record import Growth
from llamawright.steps.session import Session

if TYPE_CHECKING:
    from llamawright.proxmox.machine import Instance

ROOT_SIZE_IN_KIB = "echo $(( $(stat -f -c '%b * %S' /) / 1024 ))"
FILL_THE_DISK = (
    "cloud-init single --name growpart --frequency always && "
    "cloud-init single --name resizefs --frequency always"
)


def expect_growth(session: Session, instance: "Instance") -> None:
    """Note the sizes before the disk grows, so that a run which is interrupted loses nothing."""
    is_vm = not options.is_container(instance.config)
    if is_vm and not instance.running and options.has_cloud_init(instance.config):
        return  # cloud-init fills the disk at the boot
    growth = Growth(options.disk_mib(instance.config) or 0)
    if is_vm and instance.running:  # of a container, its node tells
        with suppress(Failure):
            growth.file_system = _root_size(session)
    session.record.notes.growth = growth
    session.record.save()


def see_that_it_has_grown(session: Session) -> None:
    notes = session.record.notes
    if notes.growth is None:
        return
    if failure := _left_to_grow(session, notes.growth):
        session.leave_undone(failure)
        notes.growth.file_system = notes.growth.file_system or _root_size(session)
    else:
        notes.growth = None
    if not session.dry:
        session.record.save()


def _left_to_grow(session: Session, before: Growth) -> Failure | None:
    spec = session.host.proxmox
    instance = session.machine.find()
    assert spec and instance
    disk_has_grown = (options.disk_mib(instance.config) or 0) > before.disk
    if not (disk_has_grown and spec.disk_wanted) or _is_larger(session, before):
        return None
    cause = f"The disk of {instance.label} has grown, but its file system has not."
    if spec.is_container:
        complaint = session.machine.failure_to_grow()
        if not (complaint or before.file_system):
            return None
        return Failure(
            f"{cause} Proxmox said: {complaint}" if complaint else cause,
            f"Put that right on {instance.node}, and have Proxmox try again with "
            f"`pct resize {instance.vmid} rootfs +4M`.",
        )
    if _cloud_init_fills_it(session) and (not before.file_system or _is_larger(session, before)):
        return None
    return Failure(cause, "Run growpart and resize2fs in the guest, and on LVM also lvextend.")


def _cloud_init_fills_it(session: Session) -> bool:
    """Whether it ran. It also ends well where it finds nothing that it can grow, as on LVM."""
    if session.dry:
        return False
    with suppress(Failure):  # the login may not be able to use sudo
        return session.shell.run(FILL_THE_DISK, as_root=True, on_line=lambda line: None) == 0
    return False


def _is_larger(session: Session, before: Growth) -> bool:
    return before.file_system is not None and _root_size(session) > before.file_system


def _root_size(session: Session) -> float:
    return session.shell.number(ROOT_SIZE_IN_KIB, "measure the guest's file system") / 1024
