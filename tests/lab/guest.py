"""A throwaway Debian machine with real systemd and sshd, running at native speed. Needs root."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.lab import compiling, seed
from tests.lab.cache import cache_dir
from tests.lab.cgroup import Cgroup
from tests.lab.image import guest_image
from tests.lab.network import Network

__all__ = ["Guest", "Network"]

PATIENCE = 120  # seconds for a boot or a shutdown, on a machine that is also compiling
UNPRIVILEGED = ("--private-users=100000:65536", "--private-users-ownership=auto", "--setenv=container=lxc")
ENVIRONMENT = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
}


class Guest:
    """Making one prepares its disk, at `root`. Entering it, or `start`, boots it.

    The guest's /tmp, /run and binds are mounted only inside it, so `root` does not show them.
    """

    def __init__(
        self,
        user: str = "llama",
        ssh_keys: Sequence[str] = (),
        network: Network | None = None,
        binds: Mapping[Path | str, Path | str] | None = None,
        sudo: bool = True,
        cloud_init: bool = False,
        as_lxc: bool = False,
    ) -> None:
        """`as_lxc` makes it as Proxmox makes a container: unprivileged, and with no sudo and no Python."""
        self._as_lxc = as_lxc
        self.may_mount = True  # from its next boot; an LXC container without nesting may not
        self.user = user
        self._binds = dict(binds or {})
        self._nspawn: subprocess.Popen | None = None
        with contextlib.ExitStack() as cleanup:
            self.network = network or cleanup.enter_context(Network())
            self.address = self.network.address
            self._folder = Path(tempfile.mkdtemp(prefix=f"{self.network.name}-", dir=cache_dir()))
            cleanup.callback(shutil.rmtree, self._folder)
            self.root = _mount_overlay(guest_image(), self._folder)
            cleanup.callback(subprocess.run, ["umount", "--lazy", self.root], check=True)
            cleanup.callback(self.kill)

            seed.add_identity(self.root, self.network.name)
            seed.add_user(self.root, user, ssh_keys, sudo)
            seed.adapt_to_lab(self.root)
            if as_lxc:
                seed.strip_to_a_template(self.root, self.network.cidr)
                self.network.add_bridge()
            if cloud_init:
                seed.add_cloud_init(self.root)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> "Guest":
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def running(self) -> bool:
        return self._nspawn is not None and self._nspawn.poll() is None

    def start(self) -> None:
        """Boot, unless already running, and return when sshd answers."""
        console = self._folder / "console.log"
        if not self.running:
            self.kill()  # tidies up after a guest that powered itself off
            command = self._nspawn_command()
            self._cgroup = Cgroup(self.network.name)
            with console.open("w") as log:
                self._nspawn = subprocess.Popen(
                    self._cgroup.wrap(command),
                    env=ENVIRONMENT | {"SYSTEMD_NSPAWN_LOCK": "0"},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        deadline = time.monotonic() + PATIENCE
        while not self._sshd_answers():
            if not self.running or time.monotonic() > deadline:
                raise RuntimeError(f"the guest did not boot:\n{console.read_text()}")
            time.sleep(0.05)
        self.run("systemctl start systemd-user-sessions")  # until that has run, only root may log in

    def stop(self) -> None:
        """Power off cleanly."""
        if self.running:
            self._signal_init(signal.SIGRTMIN + 4)
        self.kill()

    def kill(self) -> None:
        """Pull the plug. The disk keeps every write, synced or not, since the kernel lives on."""
        if self._nspawn is None:
            return
        try:
            self._signal_init(signal.SIGKILL)  # takes every other process of the guest with it
        finally:
            self._cgroup.remove()
            self._nspawn.wait()
            self._nspawn = None

    def reboot(self) -> None:
        self.stop()
        self.start()

    def reset(self) -> None:
        self.kill()
        self.start()

    def close(self) -> None:
        self._cleanup.close()

    def run(self, command: str, check: bool = True, input: str | None = None) -> subprocess.CompletedProcess:
        """Run a shell command as root, by entering the guest's namespaces and not through SSH."""
        if (init := self._init_pid()) is None:
            raise RuntimeError("the guest is not running")
        enter = ["nsenter", "--all", f"--target={init}", "bash", "-c", command]
        result = subprocess.run(enter, input=input or "", env=ENVIRONMENT, capture_output=True, text=True)
        if check and result.returncode:
            raise AssertionError(f"{command!r} exited {result.returncode}:\n{result.stdout}{result.stderr}")
        return result

    def read(self, path: str) -> str:
        """Read a file as the guest sees it. Unlike `run`, this is cheap enough to wait on."""
        return Path(f"/proc/{self._init_pid()}/root{path}").read_text()

    def _nspawn_command(self) -> list[str]:
        nspawn = ["systemd-nspawn", f"--network-namespace-path={self.network.path}"]
        if self._as_lxc:  # a user namespace may not join a network that it does not own
            nspawn = ["nsenter", f"--net={self.network.path}", "systemd-nspawn", "--network-bridge=br0", *UNPRIVILEGED]
        return [
            *nspawn,
            *([] if self.may_mount else ["--system-call-filter=~unshare"]),
            "--boot",
            "--register=no",
            "--keep-unit",
            "--console=passive",
            "--link-journal=no",
            "--resolv-conf=off",
            f"--machine={self.network.name}",
            f"--directory={self.root}",
            f"--bind={compiling.store()}:{compiling.STORE_IN_A_GUEST}",
            *(f"--bind-ro={outside}:{inside}" for outside, inside in self._binds.items()),
        ]

    def _init_pid(self) -> int | None:
        if not self.running:
            return None
        pid = self._nspawn.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return int(children[-1]) if children else None

    def _signal_init(self, number: int) -> None:
        """Signal the guest's systemd, and wait for nspawn to tidy up and exit."""
        if init := self._init_pid():
            with contextlib.suppress(ProcessLookupError):
                os.kill(init, number)
            self._nspawn.wait(PATIENCE)

    def _sshd_answers(self) -> bool:
        with contextlib.suppress(OSError), socket.create_connection((self.address, 22), timeout=5) as link:
            return link.recv(4) == b"SSH-"
        return False


def _mount_overlay(image: Path, folder: Path) -> Path:
    root, upper, work = (folder / name for name in ("root", "upper", "work"))
    for each in (root, upper, work):
        each.mkdir()
        each.chmod(0o755)
    # Volatile skips syncing, which would otherwise flush this machine's whole disk at every shutdown.
    options = f"lowerdir={image},upperdir={upper},workdir={work},volatile"
    subprocess.run(["mount", "-t", "overlay", "-o", options, "overlay", root], check=True)
    return root
