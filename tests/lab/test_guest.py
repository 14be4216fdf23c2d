import subprocess

import paramiko
import pytest

from tests.lab.guest import Guest, Network

pytestmark = pytest.mark.system


def test_two_guests_run_at_once_survive_restarts_and_leave_nothing():
    with Network() as network, Guest(network=network) as first, Guest() as second:
        assert first.address == network.address != second.address
        host_key = "cut -d' ' -f2 /etc/ssh/ssh_host_ed25519_key.pub"
        assert first.run(host_key).stdout != second.run(host_key).stdout
        second.run("systemd-run --unit=bystander sleep infinity")

        for restart, is_clean in [(first.reboot, True), (first.reset, False)]:
            first.run(f"systemd-run -p RemainAfterExit=yes -p 'ExecStop=touch /{restart.__name__}' true")
            restart()
            assert (first.root / restart.__name__).exists() == is_clean
            assert first.run("systemctl is-system-running --wait").stdout == "running\n"
        second.run("systemctl is-active bystander")
        inits = [guest.run("readlink /proc/1/ns/pid").stdout.strip() for guest in (first, second)]

    seen = subprocess.getoutput("cat /proc/mounts; ip link; find /sys/fs/cgroup -maxdepth 2; lsns --type pid")
    for guest, namespace in zip((first, second), inits, strict=True):
        assert guest.network.name not in seen
        assert namespace.strip("pid:[]") not in seen
        assert not guest.root.parent.exists()


def test_a_guest_has_what_the_product_needs(tmp_path):
    key = paramiko.ECDSAKey.generate()
    (tmp_path / "model").write_text("weights")
    public_key = f"{key.get_name()} {key.get_base64()}"
    with Guest(ssh_keys=[public_key], binds={tmp_path: "/srv/in"}, cloud_init=True) as guest:
        assert guest.run("cloud-init status --wait", check=False).returncode == 2

        with paramiko.SSHClient() as ssh:
            ssh.set_missing_host_key_policy(paramiko.AutoAddPolicy())
            ssh.connect(guest.address, username="llama", pkey=key, allow_agent=False, look_for_keys=False)
            _, output, _ = ssh.exec_command("sudo -n whoami; systemd-run --user --pipe --quiet whoami")
            assert output.read() == b"root\nllama\n"

        guest.run("touch /tmp/outside")
        sandbox = "-p ProtectHome=yes -p PrivateTmp=yes -p BindReadOnlyPaths=/srv/in/model:/mnt/model"
        seen = guest.run(f"systemd-run --pipe {sandbox} sh -c 'find /home /tmp -mindepth 1; cat /mnt/model'")
        assert seen.stdout == "weights"
        filtered = "systemd-run --pipe -p SystemCallFilter=~uname -p SystemCallErrorNumber=EPERM uname"
        assert "not permitted" in guest.run(filtered, check=False).stderr

        guest.run("systemd-run --unit=tick --on-active=0.1 --timer-property=AccuracySec=1ms echo tock")
        guest.run("timeout 60 sh -c 'until journalctl -t echo | grep tock; do sleep 0.1; done'")

        guest.run("apt-get update && apt-get install --yes ccache qemu-guest-agent")
        guest.run("systemctl start qemu-guest-agent")
        assert "lab-ccache" in guest.run("ccache --get-config remote_storage").stdout
