"""A host of `kind: container`: the simulator, whose container is a real, unprivileged one."""

from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

from llamawright.agent.hardware.cpu import read_cpu
from tests.lab.controller import Controller
from tests.lab.guest import Guest, Network
from tests.lab.pve import Simulator


@contextmanager
def container_host(folder: Path, engine: str, source: Path, model: Path):
    """Gives `controller`, `pve` and, once the container has been started, `guest`."""
    lab = SimpleNamespace(controller=Controller(folder), guest=None)
    with ExitStack() as stack:
        network = stack.enter_context(Network())

        def boot(container):
            assert (container.address, container.config["unprivileged"]) == (network.cidr, "1")
            if not lab.guest:
                binds = {source: "/srv/engine", model: "/srv/model.gguf"}
                lab.guest = Guest("root", container.ssh_keys, network, binds, sudo=False, as_lxc=True)
                stack.callback(lab.guest.close)
            lab.guest.start()

        flags = " ".join(read_cpu().flags)
        lab.pve = stack.enter_context(Simulator(node_flags=flags, on_start=boot, on_stop=lambda _: lab.guest.stop()))
        lab.controller.environment["PROXMOX_TOKEN_SECRET"] = lab.pve.secret
        block = {key: value for key, value in lab.pve.settings().items() if key != "image_url"}
        lab.controller.write(
            proxmox=block | {"kind": "container", "image": "debian-13", "address": network.cidr},
            engine={"name": engine, "source": "/srv/engine"},
            servers={"chat": {"model": "/srv/model.gguf", "listen": "0.0.0.0", "context": 2048, "temperature": 0}},
        )
        yield lab
