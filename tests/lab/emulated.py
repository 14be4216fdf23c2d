"""A real VM under QEMU's emulation, booted as the simulator's options say. Needs root."""

import base64
import json
import random
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.lab.image import vm_image
from tests.lab.network import Network
from tests.lab.pve import SimulatedVm, Simulator
from tests.lab.pve.cloud_init import write_drive
from tests.lab.pve.cluster import properties

# What emulation can offer stands for the node's CPU.
CPU_MODELS = {"host": "max", "x86-64-v2-AES": "qemu64,+aes,+popcnt,+pni,+sse4.1,+sse4.2,+ssse3"}
PATIENCE = 600


class EmulatedVm:
    def __init__(self, folder: Path, network: Network, pve: Simulator) -> None:
        self._folder, self._network = folder, network
        self._qemu: subprocess.Popen | None = None
        cluster = pve.cluster
        cluster.on_start, cluster.on_stop, cluster.on_shutdown = self.start, self.kill, self.shut_down
        cluster.on_resize = self.resize
        network.add_tap()
        disk = ["-f", "qcow2", "-F", "raw", "-b", vm_image() / "disk.raw", folder / "disk.qcow2"]
        subprocess.run(["qemu-img", "create", "-q", *disk], check=True)

    def __enter__(self) -> "EmulatedVm":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self, vm: SimulatedVm) -> None:
        config, image = vm.config, vm_image()
        write_drive(vm, self._folder / "cloud-init.iso")
        arguments = f"""
            -accel tcg -cpu {CPU_MODELS[config["cpu"]]} -m {config["memory"]} -nodefaults -display none
            -smp sockets={config.get("sockets", 1)},cores={config["cores"]} -serial file:console.log
            -device virtio-rng-pci -device virtio-scsi-pci -qmp unix:qmp,server,nowait
            -drive file=disk.qcow2,if=none,id=disk,cache=unsafe -device scsi-hd,drive=disk
            -drive file=cloud-init.iso,if=none,id=seed,media=cdrom -device scsi-cd,drive=seed
            -netdev tap,id=net,ifname=tap0,script=no,downscript=no -device virtio-net-pci,netdev=net,mac={vm.mac}
            -chardev socket,id=agent,path=agent,server=on,wait=off -device virtio-serial
            -device virtserialport,chardev=agent,name=org.qemu.guest_agent.0
        """.split()
        boot = ["-kernel", image / "vmlinuz", "-initrd", image / "initrd.img"]
        boot += ["-append", "root=/dev/sda rw console=ttyS0 mitigations=off"]
        qemu = ["ip", "netns", "exec", self._network.name, "qemu-system-x86_64"]
        self._qemu = subprocess.Popen([*qemu, *arguments, *boot], cwd=self._folder, stdin=subprocess.DEVNULL)
        vm.guest_agent = self._guest_agent

    def shut_down(self, _: SimulatedVm) -> None:
        self._monitor("system_powerdown")
        self._qemu.wait(PATIENCE)

    def kill(self, _: SimulatedVm | None = None) -> None:
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()

    def resize(self, vm: SimulatedVm) -> None:
        size = properties(vm.config["scsi0"])["size"]
        if vm.running:
            self._monitor("human-monitor-command", **{"command-line": f"block_resize disk {size}"})
        else:
            subprocess.run(["qemu-img", "resize", "-q", self._folder / "disk.qcow2", size], check=True)

    def _connect(self, name: str, timeout: float):
        link = socket.socket(socket.AF_UNIX)
        link.settimeout(timeout)
        with link:
            link.connect(str(self._folder / name))
            return link.makefile("rw")

    def _monitor(self, command: str, **arguments: object) -> None:
        with self._connect("qmp", 60) as link:
            _call(link, "qmp_capabilities")
            _call(link, command, **arguments)

    def _guest_agent(self, command: str, file: str) -> object:
        with suppress(TimeoutError, ConnectionError), self._connect("agent", 10) as link:
            token = random.randrange(2**31)
            answer = _call(link, "guest-sync", id=token)
            while answer != token:  # the answer to a call that timed out
                answer = _answer(link)
            if command != "file-read":
                return _call(link, f"guest-{command}")
            handle = _call(link, "guest-file-open", path=file)
            content = _call(link, "guest-file-read", handle=handle)["buf-b64"]
            _call(link, "guest-file-close", handle=handle)
            return base64.b64decode(content).decode()
        return None


def _call(link, command: str, **arguments: object):
    print(json.dumps({"execute": command, "arguments": arguments}), file=link, flush=True)
    return _answer(link)


def _answer(link):
    while "return" not in (reply := json.loads(link.readline())):
        if "error" in reply:
            raise FileNotFoundError(reply["error"]["desc"])
    return reply["return"]
