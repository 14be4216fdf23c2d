"""What makes a copy of the image one particular machine: the work that cloud-init does on a real VM."""

import shlex
import subprocess
import uuid
from collections.abc import Sequence
from pathlib import Path

from tests.lab import compiling

CLOUD_INIT = """#!/bin/sh
until [ -e /var/lib/cloud/boot-finished ]; do
    case " $* " in *" --wait "*) sleep 0.1 ;; *) echo "status: running"; exit 0 ;; esac
done
echo "status: done"
exit 2  # done, with recoverable errors
"""
CLOUD_FINAL_UNIT = """[Unit]
ConditionPathExists=!/var/lib/cloud/boot-finished
[Service]
StateDirectory=cloud
ExecStart=sh -c 'sleep 2 && touch /var/lib/cloud/boot-finished'
[Install]
WantedBy=multi-user.target
"""
# The packaged unit is bound to a virtio port, which only a VM has.
GUEST_AGENT_UNIT = """[Service]
ExecStartPre=test -x /usr/sbin/qemu-ga
ExecStart=sleep infinity
"""
ADDRESS_UNIT = """[Service]
Type=oneshot
ExecStart=ip address add {cidr} dev host0
ExecStart=ip link set host0 up
[Install]
WantedBy=multi-user.target
"""


def add_identity(root: Path, hostname: str) -> None:
    _write(root, "etc/hostname", f"{hostname}\n")
    _write(root, "etc/hosts", f"127.0.0.1 localhost\n127.0.1.1 {hostname}\n")
    _write(root, "etc/machine-id", f"{uuid.uuid4().hex}\n")
    for kind in ("ed25519", "ecdsa"):  # an RSA key would take longer than the boot
        _inside(root, f"ssh-keygen -q -t {kind} -N '' -f /etc/ssh/ssh_host_{kind}_key")


def add_user(root: Path, name: str, ssh_keys: Sequence[str], sudo: bool) -> None:
    user, keys = shlex.quote(name), shlex.quote("\n".join(key.strip() for key in ssh_keys))
    script = f"""
        getent passwd {user} || useradd --create-home --shell /bin/bash {user}
        cd ~{user}
        install -d -m 700 .ssh
        printf '%s\\n' {keys} > .ssh/authorized_keys
        chown -R {user}: .ssh
    """
    _inside(root, script)
    if sudo:
        _write(root, "etc/sudoers.d/90-cloud-init-users", f"{name} ALL=(ALL) NOPASSWD:ALL\n", 0o440)


def add_cloud_init(root: Path) -> None:
    _write(root, "usr/bin/cloud-init", CLOUD_INIT, 0o755)
    _write(root, "etc/systemd/system/cloud-final.service", CLOUD_FINAL_UNIT)
    _inside(root, "systemctl enable cloud-final.service")


def strip_to_a_template(root: Path, cidr: str) -> None:
    _write(root, "etc/systemd/system/address.service", ADDRESS_UNIT.format(cidr=cidr))
    _inside(root, "systemctl enable address.service")
    _inside(root, "systemctl enable systemd-networkd-wait-online.service")  # as the first boot on Proxmox leaves it
    _inside(root, "SUDO_FORCE_REMOVE=yes apt-get purge --yes sudo '~i~npython3'")


def adapt_to_lab(root: Path) -> None:
    compiling.set_up_guest(root)
    _write(root, "etc/systemd/system/qemu-guest-agent.service", GUEST_AGENT_UNIT)
    # These would take apt's lock at a random moment.
    _inside(root, "systemctl mask apt-daily.timer apt-daily-upgrade.timer")


def _write(root: Path, path: str, text: str, mode: int = 0o644) -> None:
    (root / path).write_text(text)
    (root / path).chmod(mode)


def _inside(root: Path, script: str) -> None:
    command = ["chroot", root, "sh", "-ec", script]
    result = subprocess.run(command, env={"PATH": "/usr/sbin:/usr/bin"}, umask=0o022, capture_output=True)
    if result.returncode:
        raise RuntimeError(f"seeding the guest failed: {result.stderr.decode()}")
