"""The steps that bring a machine into being and look at it."""

import time

from llamawright.agent.answers import Detection
from llamawright.agent.hardware.cpu import Cpu
from llamawright.agent.hardware.isa import hidden_features
from llamawright.agent.system.files import size_text
from llamawright.remote.runner import Unreachable
from llamawright.steps.session import Session

BOOT_TIMEOUT = 600
LOGIN_TIMEOUT = 120  # sshd can answer before cloud-init has made the user


def vm(session: Session) -> list[str]:
    changes, record = session.vm.pending(), session.record
    if session.dry:
        session.awaits_vm = bool(changes)
        return changes
    if changes:
        changes = session.vm.ensure(record.public_key())
    made = session.vm.find()
    if made and made.identity != record.notes.vm:
        record.pins.unlink(missing_ok=True)  # an earlier VM's
        record.notes.vm = made.identity
        record.save()
    return changes


def guest(session: Session) -> list[str]:
    if not session.dry:
        _wait_for_ssh(session)
    return session.change("guest")


def detect(session: Session) -> list[str]:
    facts = (detection := detection_of(session)).facts
    cores = facts.cores
    session.watcher.note(f"{facts.cpu.model}: {' '.join(detection.features) or 'no vector extension'}")
    session.watcher.note(
        f"{cores.physical} usable core(s), {cores.logical} thread(s), "
        f"{size_text(facts.memory.total)} of memory, {cores.numa_nodes} NUMA node(s)"
    )
    return []


def detection_of(session: Session) -> Detection:
    """Also says what the hypervisor hides, and does so first, since that may be why the engine cannot run."""
    cpu = session.agent.ask("cpu", Cpu)
    if session.host.proxmox:
        if hidden := hidden_features(cpu, session.vm.node_cpu_flags()):
            made = session.vm.find()
            session.watcher.warn(
                f"The node has {', '.join(hidden)}, which the VM hides. To pass that through, set `cpu: host`, run "
                f"`qm set {made.vmid if made else 'ID'} --cpu host` on the node, then shut the VM down and start it."
            )
    elif cpu.virtual and cpu.architecture == "x86_64" and "avx2" not in cpu.flags:
        session.watcher.warn("This VM shows no AVX2. If its hypervisor's CPU has it, set the VM's CPU type to `host`.")
    detection = session.agent.ask("detect", Detection)
    if detection.facts.gpus and session.host.engine.backend == "cpu":
        session.watcher.note(f"the {detection.facts.gpus[0].name} is not used unless `engine.backend` is cuda")
    return detection


def _wait_for_ssh(session: Session) -> None:
    from llamawright.remote.ssh import LoginRefused

    deadline = time.monotonic() + BOOT_TIMEOUT
    while True:
        try:
            session.shell  # noqa: B018
            return
        except (Unreachable, LoginRefused) as failure:
            if isinstance(failure, LoginRefused):
                deadline = min(deadline, time.monotonic() + LOGIN_TIMEOUT)
            if time.monotonic() > deadline:
                raise
        session.watcher.progress("waiting for SSH")
        time.sleep(1)
