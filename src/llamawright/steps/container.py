"""What a container needs once it answers: Python, a prompt boot, its cores, and its node's GPU."""

import time

from llamawright.agent.errors import Failure
from llamawright.agent.operations.queries import CheckDevices
from llamawright.agent.system import packages
from llamawright.agent.system.files import last_lines
from llamawright.steps.session import Session

INSTALL_PYTHON = "install Python"
COUNT_CPUS = "python3 -c 'import os; print(len(os.sched_getaffinity(0)))'"
# Proxmox turns systemd-networkd off in a Debian container, but not the unit that waits for it.
# That unit then holds up every service that needs the network, until it gives up.
WAIT_FOR_NETWORKD = "systemd-networkd-wait-online.service"
WAITS_IN_VAIN = (
    f'test "$(systemctl is-enabled {WAIT_FOR_NETWORKD})" = enabled && '
    'test "$(systemctl is-enabled systemd-networkd.service)" = disabled'
)
STOP_WAITING = f"systemctl disable --now {WAIT_FOR_NETWORKD}"
CORES_SECONDS = 45  # pvestatd has a round every ten seconds, and slow storage can hold one up
PAUSE_SECONDS = 1.0


def prepare(session: Session) -> list[str]:
    changes = []
    if not _has_python(session):
        changes.append(INSTALL_PYTHON)
        if session.dry:
            session.awaits_vm = True
            return changes
        _install_python(session)
    changes += _stop_waiting_in_vain(session)
    if not session.dry:
        _wait_for_its_cores(session)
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


def _stop_waiting_in_vain(session: Session) -> list[str]:
    if session.shell.run(WAITS_IN_VAIN, as_root=False, on_line=lambda line: None) != 0:
        return []
    if session.owns_machine and (
        session.dry or session.shell.run(STOP_WAITING, as_root=True, on_line=lambda line: None) == 0
    ):
        return [f"disable {WAIT_FOR_NETWORKD}, which would delay each boot by two minutes"]
    session.watcher.warn(
        "After each boot, the servers wait two minutes for systemd-networkd, which is disabled. "
        f"To end that, run as root in the container: {STOP_WAITING}"
    )
    return []


def _wait_for_its_cores(session: Session) -> None:
    """Proxmox only records a new number of cores, and its pvestatd applies that in a while."""
    assert session.host.proxmox
    wanted = session.host.proxmox.cores
    if not wanted or _count_cpus(session) == wanted:
        return
    instance = session.machine.find()
    assert instance
    if "cpuset.cpus" in instance.config.get("lxc", ""):
        session.watcher.warn(f"`cores` has no effect, since root gave {instance.label} a cpuset.")
        return
    deadline = time.monotonic() + CORES_SECONDS
    while (count := _count_cpus(session)) != wanted:
        if time.monotonic() > deadline:
            cause = f"The container has {count} CPU(s), and the host file has `cores: {wanted}`."
            fix = (
                "Proxmox's pvestatd applies that number. "
                f"Run `systemctl restart pvestatd` on {instance.node}, and then this again."
            )
            session.leave_undone(Failure(cause, fix))
            return
        session.watcher.progress(f"waiting for Proxmox to give the container {wanted} CPU(s)")
        time.sleep(PAUSE_SECONDS)


def _count_cpus(session: Session) -> int:
    return session.shell.number(COUNT_CPUS, "count the container's CPUs")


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
