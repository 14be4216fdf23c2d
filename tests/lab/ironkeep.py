"""A lab copy of hosts/ironkeep.yaml: the simulator, whose VM is a real guest, and a local Hub."""

from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import yaml

from llamawright.agent.hardware.cpu import read_cpu
from tests.lab.controller import CHECKOUT, Controller
from tests.lab.guest import Guest, Network
from tests.lab.hub import Hub
from tests.lab.pve import Simulator

MODEL = "hf:lab/SmolLM2-135M-Instruct-GGUF:Q8_0"


@contextmanager
def lab_ironkeep(folder: Path, engine: str, source: Path, model: Path, more_node_flags: str = ""):
    """Gives `controller`, `pve` and, once the VM has been started, `guest`."""
    lab = SimpleNamespace(controller=Controller(folder, "ironkeep"), guest=None)
    with ExitStack() as stack:
        network = stack.enter_context(Network())
        hub = stack.enter_context(Hub(network.gateway))
        hub.add("lab/SmolLM2-135M-Instruct-GGUF", {"SmolLM2-135M-Instruct-Q8_0.gguf": model})

        def boot(vm):
            assert vm.address == network.cidr
            if not lab.guest:
                lab.guest = Guest(vm.user, vm.ssh_keys, network, {source: "/srv/engine"}, cloud_init=True)
                stack.callback(lab.guest.close)
            lab.guest.start()

        flags = " ".join([*read_cpu().flags, more_node_flags])
        lab.pve = stack.enter_context(Simulator(node_flags=flags, on_start=boot, on_stop=lambda vm: lab.guest.kill()))
        lab.controller.environment["PROXMOX_TOKEN_SECRET"] = lab.pve.secret
        lab.controller.settings = yaml.safe_load((CHECKOUT / "hosts/ironkeep.yaml").read_text())
        # SmolLM2 has no MTP draft, and was trained on 8,192 tokens.
        chat = {"model": MODEL, "draft": None, "speculation": None, "context": 8192, "workload": None}
        lab.controller.write(
            proxmox=lab.pve.settings() | {"image": "debian-13", "address": network.cidr, "gateway": network.gateway},
            engine={"name": engine, "source": "/srv/engine"},
            hf_endpoint=hub.url,
            trust_http=True,
            door={"remotes": None},  # the lab has no foundry
            servers={"chat": chat},
        )
        yield lab
