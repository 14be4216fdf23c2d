"""A new VM's first boot: waiting for cloud-init and apt, then installing the guest agent."""

import shutil
from pathlib import Path

from ..host import Host
from ..system import commands, packages
from ..system.files import last_lines

FINISHED = (0, 2)  # Proxmox's own user data draws a deprecation warning, which makes it 2


def pending(host: Host) -> list[str]:
    booting = Path("/run/cloud-init/status.json").exists() and not Path("/run/cloud-init/result.json").exists()
    lacking = packages.missing([packages.GUEST_AGENT]) if host.spec.install_packages else []
    return ["wait for cloud-init"] * (booting or bool(lacking)) + [f"install {tool.name}" for tool in lacking]


def apply(host: Host) -> None:
    if shutil.which("cloud-init"):
        host.reporter.progress("waiting for cloud-init and its package upgrade")
        waited = commands.run(["cloud-init", "status", "--wait"], timeout=3600)
        if waited.status not in FINISHED:
            host.reporter.warn(f"cloud-init {commands.ending(waited.status)}: {last_lines(waited.output, 3)}")
    if host.spec.install_packages and not packages.GUEST_AGENT.present():
        packages.install([packages.GUEST_AGENT], allowed=True, reporter=host.reporter)
        if not commands.run(["systemctl", "start", "qemu-guest-agent"]).ok:
            host.reporter.warn("The guest agent does not start yet. It will after the VM's next boot.")
