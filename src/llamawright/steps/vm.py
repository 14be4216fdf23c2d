"""The steps that bring a Proxmox guest into being and into shape, and wait for it."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.hardware.cpu import Cpu
from llamawright.agent.hardware.isa import hidden_features
from llamawright.agent.operations.changes import NotePredecessors, PrepareGuest
from llamawright.agent.operations.queries import ReadCpu, Status
from llamawright.proxmox import processors
from llamawright.remote.agent import NoPython
from llamawright.remote.runner import Unreachable
from llamawright.steps import container, disks
from llamawright.steps.session import Session

if TYPE_CHECKING:
    from llamawright.proxmox.machine import Instance, Plan

BOOT_SECONDS = 300
LOGIN_SECONDS = 120  # sshd can answer before cloud-init has made the user
PAUSE_SECONDS = 1.0
GUEST_AGENT_ATTEMPTS = 3  # Proxmox gives it three seconds, which one that is starting can miss
WHY_OUR_KEY_IS_REFUSED = (
    "Check that no other machine has that address, and that `user` is the login that the guest was "
    "made with. In a new VM, cloud-init makes that login, and the console in Proxmox shows its log."
)


def wait_for_ssh(session: Session) -> None:
    """Connect. A new guest that stays silent is restarted once."""
    notes = session.record.notes
    patience = BOOT_SECONDS if _may_be_booting(session) else 0
    if notes.awaits_first_login:
        session.watcher.note(
            "the new guest boots for the first time, and is restarted once "
            f"if it has not answered in {BOOT_SECONDS / 60:.0f} minutes"
        )
    silence = _connect_within(session, patience)
    if notes.awaits_first_login:
        notes.awaits_first_login = False
        session.record.save()
        if silence and _restarted(session):
            silence = _connect_within(session, patience)
    if silence:
        raise _with_what_the_node_knows(session, silence)


def _may_be_booting(session: Session) -> bool:
    plan = session.vm_plan
    if plan is None or session.record.notes.awaits_first_login:
        return True
    return not plan.restart_declined and (session.owns_machine or bool(plan.actions))


def _connect_within(session: Session, seconds: float) -> Unreachable | None:
    """Return the last failure if nothing has answered by then."""
    from llamawright.remote.ssh import LoginRefused

    deadline = time.monotonic() + seconds
    while True:
        try:
            session.connect()
        except LoginRefused as refusal:
            deadline = min(deadline, time.monotonic() + LOGIN_SECONDS)
            if time.monotonic() > deadline:
                if session.owns_machine:  # it has no password with which to copy a key to it
                    refusal.fix = WHY_OUR_KEY_IS_REFUSED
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
    session.watcher.warn(
        "The new guest has not answered, so it is restarted once. "
        "Some images, such as Ubuntu 26.04, may have no network until their second boot."
    )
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
    fix = (
        "Check `address`, `bridge` and `vlan`, and that this machine has a route there. "
        "The guest's console in Proxmox shows how far it has booted. Then run this again."
    )
    if session.vm_plan and session.vm_plan.restart_declined:
        fix = (
            "The guest keeps its old settings until it is restarted. "
            "Add --yes to agree to that, or set `hostname` to where it answers now."
        )
    return Unreachable("\n  ".join([silence.cause, *known]), fix)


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
        session.awaits_cpu = plan.changes_cpu_type or plan.changes_cores
    else:
        changes = _carry_out(session, plan) if plan.actions else []
        instance = session.machine.find() if changes else instance
        if instance:
            _recognise(session, instance)
            session.record.save()
    if instance:
        from llamawright.proxmox.differences import left_to_the_user  # slow to import

        assert session.host.proxmox
        for failure in left_to_the_user(session.host.proxmox, instance.vmid, instance.config):
            session.leave_undone(failure)
    return changes


def guest(session: Session) -> list[str]:
    if not session.dry:
        wait_for_ssh(session)
        session.record.notes.address = session.shell.runner.address
        session.record.save()
    disks.see_that_it_has_grown(session)
    assert session.host.proxmox
    if session.host.proxmox.is_container:
        return container.prepare(session)
    if not session.owns_machine:
        return []
    changes = session.change(PrepareGuest())
    if changes and not session.dry:
        _have_the_host_key_confirmed(session)
    return changes


def _have_the_host_key_confirmed(session: Session) -> None:
    """A stock image had no guest agent to ask at the first login."""
    for attempt in range(GUEST_AGENT_ATTEMPTS):
        if attempt:
            time.sleep(PAUSE_SECONDS)
        if session.shell.runner.verify_host_key():
            session.watcher.note("the guest agent confirms the SSH host key")
            return
    session.watcher.note(
        "no guest agent confirmed the SSH host key, so the key from the first login is trusted, "
        "as is usual with SSH; on a network that you trust, you need do nothing"
    )


def _carry_out(session: Session, plan: "Plan") -> list[str]:
    may_restart = plan.needs_restart and _agrees_to_a_restart(session, plan)
    if plan.existing and plan.grows_disk:
        disks.expect_growth(session, plan.existing)
    if may_restart:
        _prepare_for_a_restart(session)
    public_key = session.record.public_key() if session.owns_machine else ""
    if plan.existing is None:  # noted now, since another run may have to finish it
        session.record.notes.awaits_first_login = True
        session.record.save()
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
    if is_another:
        notes.growth = None
    if spec.adopt:  # an earlier run may have set out to make a guest
        notes.awaits_first_login = False
    notes.vm = instance.identity
    notes.vmid = instance.vmid
    if instance.static_address:
        notes.address = instance.static_address


def _expect_new_keys(session: Session) -> None:
    session.record.notes.new_host_keys = True
    session.record.save()


def _show_what_a_restart_means(session: Session, plan: "Plan", instance: "Instance") -> None:
    if plan.changes_cpu_type and (hidden := ", ".join(_features_hidden_from(session, instance))):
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
    session.leave_undone(Failure(cause, "To agree to one, add --yes."))
    session.vm_plan = replace(plan, restart_declined=True)
    return False


def _prepare_for_a_restart(session: Session) -> None:
    """Note what runs in the guest and how fast, and hang up."""
    # A wrong address may be the very thing to change, and a container may have no Python yet.
    with suppress(Unreachable, NoPython):
        session.change(NotePredecessors())
        servers = session.agent.ask(Status()).servers
        session.speeds_before |= {name: server.speeds for name, server in servers.items()}
    session.disconnect()
