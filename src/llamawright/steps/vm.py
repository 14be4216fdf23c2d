"""The steps that bring a Proxmox VM into being and into shape, and wait for its guest."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.hardware.cpu import Cpu
from llamawright.agent.hardware.isa import hidden_features
from llamawright.agent.operations.changes import NotePredecessors, PrepareGuest
from llamawright.agent.operations.queries import ReadCpu, Status
from llamawright.proxmox import options, processors
from llamawright.remote.runner import Unreachable
from llamawright.steps.session import Session

if TYPE_CHECKING:
    from llamawright.proxmox.virtual_machine import Plan, Vm

BOOT_TIMEOUT = 900
LOGIN_TIMEOUT = 120  # sshd can answer before cloud-init has made the user
FILL_THE_DISK = (
    "cloud-init single --name growpart --frequency always; "
    "cloud-init single --name resizefs --frequency always"
)


def vm(session: Session) -> list[str]:
    plan = session.vm_plan = session.vm.plan()
    if plan.vm:
        _recognise(session, plan.vm)
    if plan.vm and plan.needs_restart:
        _show_what_a_restart_means(session, plan, plan.vm)
    if session.dry:
        session.awaits_vm = not (plan.vm and plan.vm.running)
        return plan.actions
    changes, record = plan.actions, session.record
    if changes:
        restarting = plan.needs_restart and _may_restart(session, plan)
        adopted = session.host.proxmox and session.host.proxmox.adopt
        changes = session.vm.ensure(
            "" if adopted else record.public_key(), restarting, lambda: _expect_new_keys(session)
        )
    if made := session.vm.find() if changes else plan.vm:
        _recognise(session, made)
        record.save()
    return changes


def guest(session: Session) -> list[str]:
    spec, plan = session.host.proxmox, session.vm_plan
    assert spec
    if session.dry:
        return [] if spec.adopt else session.change(PrepareGuest())
    _wait_for_ssh(session)
    if not spec.guest_address:
        session.record.notes.address = session.shell.runner.address
        session.record.save()
    if (
        plan
        and plan.vm
        and plan.vm.running
        and any(action.startswith("grow") for action in plan.actions)
    ):
        _fill_the_disk(session)
    if spec.adopt:
        return []
    changes = session.change(PrepareGuest())
    if (
        changes and session.shell.runner.verify_host_key()
    ):  # a stock image had no agent to ask at the first login
        session.watcher.note("the guest agent confirms the SSH host key")
    return changes


def _recognise(session: Session, found: "Vm") -> None:
    """A dry run changes the notes only in memory."""
    notes, spec = session.record.notes, session.host.proxmox
    assert spec
    if spec.adopt and notes.vmid == found.vmid and notes.vm not in (None, found.identity):
        raise BadInput(
            f"VM {found.vmid} ({found.config.get('name')}) is not the one that was adopted, but has its id.",
            f"Correct `vmid`. To adopt this one, delete {session.record.folder}.",
        )
    stale = notes.vm != found.identity or (notes.new_host_keys and found.running)
    if stale and not session.dry:
        session.record.pins.unlink(missing_ok=True)
        notes.new_host_keys, notes.address = False, None
    notes.vm, notes.vmid = found.identity, found.vmid
    notes.address = options.static_address(found.config) or (
        None if spec.guest_address else notes.address
    )


def _expect_new_keys(session: Session) -> None:
    session.record.notes.new_host_keys = True
    session.record.save()


def _show_what_a_restart_means(session: Session, plan: "Plan", found: "Vm") -> None:
    if any(change.setting == "CPU type" for change in plan.changes):
        node = Cpu("x86_64", "", tuple(session.vm.node_cpu_flags()))
        try:
            hidden = hidden_features(session.agent.ask(ReadCpu()), node.flags)
        except Unreachable:
            hidden = processors.hidden_by(options.cpu(found.config)["cputype"], node)
        session.awaits_cpu = session.dry
        if hidden:
            session.watcher.note(f"{found.node} has {', '.join(hidden)}, which the guest lacks")
    if plan.also_pending:
        waiting = ", ".join(
            f"{key}={value}" if value else f"no {key}" for key, value in plan.also_pending.items()
        )
        session.watcher.warn(
            f"A restart also applies what else is pending on VM {found.vmid}: {waiting}"
        )


def _may_restart(session: Session, plan: "Plan") -> bool:
    assert plan.vm
    title, changes = (
        f"VM {plan.vm.vmid} ({plan.vm.config.get('name')})",
        "; ".join(map(str, plan.changes)),
    )
    if not session.agrees(f"Shut {title} down and start it, to {changes}?"):
        session.watcher.warn(
            f"It takes a restart of {title} to {changes}. To agree to one, add --yes."
        )
        return False
    with suppress(Unreachable):  # a wrong address may be the very thing to change
        session.change(NotePredecessors())
        served = session.agent.ask(Status()).servers
        session.speeds_before |= {name: each.speeds for name, each in served.items()}
    session.disconnect()
    return True


def _fill_the_disk(session: Session) -> None:
    with suppress(Failure):
        if session.shell.run(FILL_THE_DISK, True, lambda line: None) == 0:
            return
    session.watcher.note(
        "the disk has grown; growpart and resize2fs in the guest give its file system the room"
    )


def _wait_for_ssh(session: Session) -> None:
    from llamawright.remote.ssh import LoginRefused

    plan = session.vm_plan
    theirs_and_up = (
        session.host.proxmox and session.host.proxmox.adopt and plan and not plan.actions
    )
    deadline = time.monotonic() + (0 if theirs_and_up else BOOT_TIMEOUT)
    while True:
        try:
            session.connect()
            return
        except (Unreachable, LoginRefused) as failure:
            if isinstance(failure, LoginRefused):
                deadline = min(deadline, time.monotonic() + LOGIN_TIMEOUT)
            if time.monotonic() > deadline:
                raise
        session.watcher.progress("waiting for SSH")
        time.sleep(1)
