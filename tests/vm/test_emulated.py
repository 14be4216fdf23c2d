"""The simulator boots real VMs, with real cloud-init and the real guest agent."""

import hashlib
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import quote

import pytest
import yaml

from tests.lab.controller import Controller, eventually, is_healthy, run_printed_curl
from tests.lab.emulated import PATIENCE, EmulatedVm
from tests.lab.hub import Hub
from tests.lab.network import Network
from tests.lab.pve import Simulator
from tests.lab.upstream import Upstream, tiny_gguf

pytestmark = pytest.mark.vm


@pytest.fixture
def lab(tmp_path):
    with ExitStack() as stack:
        lab = SimpleNamespace(controller=Controller(tmp_path), upstream=Upstream(tmp_path / "upstream"))
        lab.network = stack.enter_context(Network())
        lab.hub = stack.enter_context(Hub(lab.network.gateway))
        lab.pve = stack.enter_context(Simulator())
        lab.vm = stack.enter_context(EmulatedVm(tmp_path, lab.network, lab.pve))
        lab.model = lab.hub.publish("model.gguf", tiny_gguf(tmp_path / "model.gguf"))
        lab.controller.patience = 3 * PATIENCE
        lab.controller.environment |= {"PROXMOX_TOKEN_SECRET": lab.pve.secret, "HOME": str(tmp_path)}
        yield lab


def init(lab, *flags, **proxmox):
    """The host file and the token are those that `init` gives."""
    controller, access, archive = lab.controller, lab.pve.cluster.access, lab.upstream.archive()
    answers = ["--proxmox", lab.pve.settings()["api"], "--token-id", access.token_id, "--model", lab.model]
    (controller.file.parent / "_defaults.yaml").write_text("trust_http: true")  # the lab's Hub has no TLS
    commands = controller.run("init", *answers, *flags, "--yes").out
    access.grants.clear()
    access.run_pveum(commands)
    controller.settings = yaml.safe_load(controller.file.read_text())
    engine = {"source": lab.hub.publish("engine.tar.gz", archive), "sha256": hashlib.sha256(archive).hexdigest()}
    controller.write(proxmox=proxmox, engine=engine, gate={"probation": 0})


def test_a_vm_that_hides_avx_is_adopted(lab, tmp_path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    cloud_init = {
        "scsi1": "local-lvm:vm-105-cloudinit,media=cdrom",
        "ciuser": "me",
        "sshkeys": quote((tmp_path / "key.pub").read_text(), safe=""),
        "ipconfig0": f"ip={lab.network.cidr},gw={lab.network.gateway}",
    }
    theirs = lab.pve.add_usual_vm(105, agent="1", cores="2", memory="2048", **cloud_init)
    lab.vm.start(theirs)

    def ssh(command):
        options = ["-F", "none", "-i", tmp_path / "key", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"]
        return subprocess.run(["ssh", *options, f"me@{lab.network.address}", command], capture_output=True, text=True)

    eventually(lambda: "status: done" in ssh("cloud-init status --wait").stdout, PATIENCE)
    binary = lab.hub.publish("llama-server", lab.upstream.build_by_hand(tmp_path / "by-hand"))
    start = "nohup ./llama-server -m model.gguf --host 0.0.0.0 --api-key their-key --port 8080 >log 2>&1 &"
    ssh(f"curl -sO {binary} -O {lab.model}; chmod +x llama-server; {start}")
    eventually(lambda: is_healthy(f"http://{lab.network.address}:8080"), PATIENCE)
    init(lab, "--adopt", 105, "--port", 8080, ssh_key=tmp_path / "key", snapshot=False)
    run = lab.controller.run

    assert run("detect", "--json").json["cmake"]["GGML_AVX2"] == "OFF"
    plan = run("plan", "--json")
    assert "pve has AVX, AVX2, FMA, F16C, BMI2, which the guest lacks" in plan.err
    assert {"setting": "CPU type", "now": "x86-64-v2-AES", "wanted": "host"} in plan.json["vm"]
    assert plan.json["restarts_vm"] and not lab.pve.changes

    done = run("provision", "--yes")
    assert "your own server is serving again" in done.err and "took over from the llama-server" in done.err
    assert "; before, " in done.out and "Paris" in run_printed_curl(done.out)
    assert " avx2 " in ssh("cat /proc/cpuinfo").stdout and theirs.mac == "BC:24:11:AA:BB:CC"
    assert {"AVX", "AVX2", "FMA", "F16C"} <= set(lab.controller.server()["features"])
    assert '"GGML_AVX2": "ON"' in ssh("cat /var/lib/llamawright/box/builds/*/manifest.json").stdout

    run("destroy", "--yes")
    assert theirs.running and is_healthy(f"http://{lab.network.address}:8080")
    assert ssh("pgrep -u me -f 'llama-server -m model[.]gguf'").returncode == 0


def test_a_new_vm_goes_from_nothing_to_serving_and_then_to_another_address(lab):
    size = ["--cores", 2, "--memory", "2G", "--disk", "8G"]
    init(lab, "--address", lab.network.cidr, *size, image_url=lab.pve.settings()["image_url"])
    run = lab.controller.run
    first = run("provision")
    assert "Paris" in run_printed_curl(first.out) and "AVX2" in lab.controller.server()["features"]
    assert "as the guest agent reports it" in first.err

    # cloud-init takes the next boot for a first one, and makes new host keys.
    pins = lab.controller.folder / "data/llamawright/controller/box/known_hosts"
    old_key = pins.read_text().split()[-1]
    lab.controller.write(proxmox={"address": lab.network.spare_cidr})
    moved = run("provision", "--yes")
    assert lab.network.spare_cidr.partition("/")[0] in moved.out and "Paris" in run_printed_curl(moved.out)
    assert "as the guest agent reports it" in moved.err and old_key not in pins.read_text()

    lab.controller.write(proxmox={"disk": "12G"}, playbook="look")
    (lab.controller.folder / "playbooks").mkdir()
    (lab.controller.folder / "playbooks/look.yaml").write_text("steps: [vm, guest, run: df -BG --output=size /]")
    assert " 12G" in run("provision").err
    run("destroy", "--yes")
    assert not lab.pve.vms
