"""The steps that bring a Proxmox guest into being and into shape, and wait for it."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.hardware.cpu import Cpu
from llamawright.agent.hardware.isa import hidden_features
from llamawright.agent.operations.changes import NotePredecessors, PrepareGuest
from llamawright.agent.operations.queries import CheckDevices, ReadCpu, Status
from llamawright.agent.system import packages
from llamawright.agent.system.files import last_lines
from llamawright.proxmox import processors
from llamawright.remote.agent import NoPython
from llamawright.remote.runner import Unreachable
from llamawright.steps.session import Session

BOOT_SECONDS = 300
LOGIN_SECONDS = 120  # sshd can answer before cloud-init has made the user
PAUSE_SECONDS = 1.0
INSTALL_PYTHON = "install Python"
FILL_THE_DISK = (
    "cloud-init single --name growpart --frequency always; "
    "cloud-init single --name resizefs --frequency always"
)


def wait_for_ssh(session: Session) -> None:
    """Connect. A new guest that stays silent is restarted once."""
    plan = session.vm_plan
    is_theirs_and_untouched = not session.owns_machine and plan is not None and not plan.actions
    patience = 0 if is_theirs_and_untouched else BOOT_SECONDS
    silence = _connect_within(session, patience)
    notes = session.record.notes
    if notes.awaits_first_login:
        notes.awaits_first_login = False
        session.record.save()
        if silence and _restarted(session):
            silence = _connect_within(session, patience)
    if silence:
        raise _with_what_the_node_knows(session, silence)


def _connect_within(session: Session, seconds: float) -> Unreachable | None:
    """Return the last failure if nothing has answered by then."""
    from llamawright.remote.ssh import LoginRefused

    deadline = time.monotonic() + seconds
    while True:
        try:
            session.connect()
        except LoginRefused:
            deadline = min(deadline, time.monotonic() + LOGIN_SECONDS)
            if time.monotonic() > deadline:
                raise
        except Unreachable as silence:
            if time.monotonic() > deadline:
                return silence
        else:
            return None
        session.watcher.progress("waiting for SSH")
        time.sleep(PAUSE_SECONDS)


def _restarted(session: Session) -> bool:
    # Ubuntu 26.04 may apply its network settings only at its second boot: cloud-init issue 6887.
    session.watcher.warn("The new guest stays silent, so it is restarted once.")
    try:
        session.machine.restart()
    except Failure as failure:
        session.watcher.warn(failure.cause)
        return False
    return True


def _with_what_the_node_knows(session: Session, silence: Unreachable) -> Unreachable:
    known = []
    with suppress(Failure):
        known = session.machine.account_of_itself()
    return Unreachable(
        "\n  ".join([silence.cause, *known]),
        "Check `address`, `bridge` and `vlan`, and that this machine has a route there. "
        "The guest's console in Proxmox shows how far it has booted. Then run this again.",
    )


def prepare(session: Session) -> list[str]:
    changes = []
    if not _has_python(session):
        changes.append(INSTALL_PYTHON)
        if session.dry:
            session.awaits_vm = True
            return changes
        _install_python(session)
    _require_the_shared_devices(session)
    return changes


def _has_python(session: Session) -> bool:
    # With only python3-minimal, there is the program and not its library.
    return session.shell.run("python3 -c 'import json, ssl'", False, lambda line: None) == 0


def _install_python(session: Session) -> None:
    by_hand = "Install Python 3.10 or newer in the container."
    if not session.host.install_packages:
        raise Failure("The container has no Python, and `install_packages` is false.", by_hand)
    session.watcher.progress("installing Python")
    output: list[str] = []
    script = packages.script_for_any_manager([packages.PYTHON])
    if session.shell.run(script, as_root=True, on_line=output.append) != 0:
        known = session.machine.account_of_itself()
        cause = ["Cannot install Python:", last_lines("\n".join(output), 4), *known]
        fix = f"If it cannot reach its mirrors, check `gateway` and `nameservers`. Or: {by_hand}"
        raise Failure("\n  ".join(cause), fix)


def _require_the_shared_devices(session: Session) -> None:
    """Only root on the node can share a device, so say how, and do not build without it."""
    assert session.host.proxmox
    paths = session.host.proxmox.shared_devices
    if not paths:
        return
    access = session.agent.ask(CheckDevices(paths))
    if not access.faults:
        return
    from llamawright.proxmox import devices

    instance = session.machine.find()
    assert instance
    faults = [f"{path}: {fault}" for path, fault in access.faults.items()]
    cause = "\n  ".join(["The server's account cannot use the node's GPU:", *faults])
    lines = devices.commands_to_share(instance.vmid, instance.config, access.faults, access.group)
    fix = f"No API token may share a device. Run as root on {instance.node}, and then this again:"
    failure = Failure(cause, "\n  ".join([fix, *lines]))
    if not session.dry:
        raise failure
    session.watcher.warn(f"{failure.cause}\n{failure.fix}")
    session.awaits_vm = True


if TYPE_CHECKING:
    from llamawright.proxmox.machine import Instance, Plan


def vm(session: Session) -> list[str]:
    plan = session.machine.plan()
    session.vm_plan = plan
    instance = plan.existing
    if instance:
        _recognise(session, instance)
        if plan.needs_restart:
            _show_what_a_restart_means(session, plan, instance)
    if plan.shortage:
        session.watcher.warn(plan.shortage)
        if not (session.dry or session.agrees("Make the VM all the same?")):
            raise Failure(plan.shortage, "Lower `memory`, or free some. To go ahead, add --yes.")
    changes = plan.actions
    if session.dry:
        session.awaits_vm = not plan.is_running
    else:
        changes = _carry_out(session, plan) if plan.actions else []
        instance = session.machine.find() if changes else instance
        if instance:
            _recognise(session, instance)
            session.record.notes.awaits_first_login |= plan.existing is None
            session.record.save()
    if instance:
        from llamawright.proxmox.differences import left_to_the_user  # slow to import

        assert session.host.proxmox
        for failure in left_to_the_user(session.host.proxmox, instance.vmid, instance.config):
            _leave_undone(session, failure)
    return changes


def _leave_undone(session: Session, failure: Failure) -> None:
    """Say it now as well, since a later step may fail because of it."""
    session.watcher.warn(f"{failure.cause} {failure.fix}")
    if not session.dry:
        session.left_undone.append(failure)


def guest(session: Session) -> list[str]:
    if not session.dry:
        _reach_guest(session)
    assert session.host.proxmox
    if session.host.proxmox.is_container:
        return prepare(session)
    if not session.owns_machine:
        return []
    changes = session.change(PrepareGuest())
    # A stock image had no guest agent to ask at the first login.
    if changes and not session.dry and session.shell.runner.verify_host_key():
        session.watcher.note("the guest agent confirms the SSH host key")
    return changes


def _carry_out(session: Session, plan: "Plan") -> list[str]:
    may_restart = plan.needs_restart and _agrees_to_a_restart(session, plan)
    if may_restart:
        _prepare_for_a_restart(session)
    public_key = session.record.public_key() if session.owns_machine else ""
    return session.machine.ensure(public_key, may_restart, lambda: _expect_new_keys(session))


def _recognise(session: Session, instance: "Instance") -> None:
    """Bring the notes into line with the guest. A dry run changes them only in memory."""
    notes = session.record.notes
    spec = session.host.proxmox
    assert spec
    is_another = notes.vm != instance.identity
    if spec.adopt and is_another and notes.vm is not None and notes.vmid == instance.vmid:
        raise BadInput(
            f"{instance.title} is not the one that was adopted, but has its id.",
            f"Correct `vmid`. To adopt this one, delete {session.record.folder}.",
        )
    has_new_keys = is_another or (notes.new_host_keys and instance.running)
    if has_new_keys and not session.dry:
        session.record.pins.unlink(missing_ok=True)
        notes.new_host_keys = False
        notes.address = None
        notes.instance_id = None
    notes.vm = instance.identity
    notes.vmid = instance.vmid
    if instance.static_address or spec.guest_address:
        notes.address = instance.static_address


def _expect_new_keys(session: Session) -> None:
    session.record.notes.new_host_keys = True
    session.record.save()


def _show_what_a_restart_means(session: Session, plan: "Plan", instance: "Instance") -> None:
    if plan.changes_cpu_type:
        session.awaits_cpu = session.dry
        if hidden := ", ".join(_features_hidden_from(session, instance)):
            session.watcher.note(f"{instance.node} has {hidden}, which the guest lacks")
    if plan.also_pending:
        waiting = ", ".join(
            f"{key}={value}" if value else f"no {key}" for key, value in plan.also_pending.items()
        )
        session.watcher.warn(
            f"A restart also applies what else is pending on {instance.label}: {waiting}"
        )


def _features_hidden_from(session: Session, instance: "Instance") -> list[str]:
    """Ask the guest itself, or else go by its CPU type."""
    node = Cpu("x86_64", "", tuple(session.machine.node_cpu_flags()))
    try:
        return hidden_features(session.agent.ask(ReadCpu()), node.flags)
    except Unreachable:
        return processors.hidden_by(instance.cpu_type, node)


def _agrees_to_a_restart(session: Session, plan: "Plan") -> bool:
    assert plan.existing
    title = plan.existing.title
    changes = "; ".join(str(change) for change in plan.changes if change.needs_restart)
    if session.agrees(f"Shut {title} down and start it, to {changes}?"):
        return True
    cause = f"It takes a restart of {title} to {changes}."
    _leave_undone(session, Failure(cause, "To agree to one, add --yes."))
    return False


def _prepare_for_a_restart(session: Session) -> None:
    """Note what runs in the guest and how fast, and hang up."""
    # A wrong address may be the very thing to change, and a container may have no Python yet.
    with suppress(Unreachable, NoPython):
        session.change(NotePredecessors())
        servers = session.agent.ask(Status()).servers
        session.speeds_before |= {name: server.speeds for name, server in servers.items()}
    session.disconnect()


def _reach_guest(session: Session) -> None:
    spec = session.host.proxmox
    plan = session.vm_plan
    assert spec
    wait_for_ssh(session)
    if not spec.guest_address:
        session.record.notes.address = session.shell.runner.address
        session.record.save()
    # At a boot cloud-init does this itself, and for a container Proxmox does.
    if plan and plan.is_running and plan.grows_disk and not spec.is_container:
        _fill_the_disk(session)


def _fill_the_disk(session: Session) -> None:
    with suppress(Failure):
        status = session.shell.run(FILL_THE_DISK, as_root=True, on_line=lambda line: None)
        if status == 0:
            return
    cause = "The disk has grown, but its file system has not."
    _leave_undone(session, Failure(cause, "Run growpart and resize2fs in the guest."))
