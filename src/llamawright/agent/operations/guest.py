"""A new VM's first boot: waiting for cloud-init and apt, then installing the guest agent."""

import shutil
from pathlib import Path

from ..host import Host
from ..system import commands, packages
from ..system.files import last_lines
from .changes import PrepareGuest
from .operation import Planned

CLOUD_INIT = Path("/run/cloud-init")
FINISHED = (0, 2)  # Proxmox's own user data draws a deprecation warning, which makes it 2


def pending(host: Host, asked: PrepareGuest) -> list[Planned]:
    wait = Planned("wait for cloud-init")
    if _needs_guest_agent(host):
        return [wait, Planned(f"install {packages.GUEST_AGENT.name}")]
    has_begun = (CLOUD_INIT / "status.json").exists()
    has_ended = (CLOUD_INIT / "result.json").exists()
    return [wait] if has_begun and not has_ended else []


def apply(host: Host, asked: PrepareGuest) -> None:
    if shutil.which("cloud-init"):
        host.reporter.progress("waiting for cloud-init and its package upgrade")
        waited = commands.run(["cloud-init", "status", "--wait"], timeout=3600)
        if waited.status not in FINISHED:
            ending = commands.ending(waited.status)
            host.reporter.warn(f"cloud-init {ending}: {last_lines(waited.output, 3)}")
    if _needs_guest_agent(host):
        packages.install([packages.GUEST_AGENT], allowed=True, reporter=host.reporter)
        started = commands.run(["systemctl", "start", "qemu-guest-agent"])
        if not started.ok:
            host.reporter.warn(
                "The guest agent does not start yet. It will after the VM's next boot."
            )


def _needs_guest_agent(host: Host) -> bool:
    return host.spec.install_packages and not packages.GUEST_AGENT.present()
