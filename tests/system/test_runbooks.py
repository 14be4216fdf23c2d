"""Every command of docs/runbooks.md, and the README's for a machine of your own, as it is written."""

import shutil
import site
from contextlib import ExitStack

import pytest
import requests
import yaml

from tests.lab.controller import CHECKOUT, Controller, eventually, run_printed_curl
from tests.lab.guest import Guest, Network
from tests.lab.hub import Hub
from tests.lab.manual import blocks_under, follow
from tests.lab.pretending import driver
from tests.lab.pve.simulator import Simulator
from tests.lab.ssh_host import ssh_host
from tests.lab.upstream import Upstream, tiny_gguf

pytestmark = pytest.mark.system


def share(controller, pve, **settings):
    """What the lab has in place of the internet."""
    defaults = {"engine": {"source": "/srv/engine"}, "gate": {"tolerance": 40}} | settings
    (controller.file.parent / "_defaults.yaml").write_text(yaml.safe_dump(defaults))
    controller.environment |= {"PROXMOX_TOKEN_SECRET": pve.secret, "PVE": pve.settings()["api"]}


def test_the_life_of_a_vm(tmp_path):
    upstream, controller, guests = Upstream(tmp_path / "upstream"), Controller(tmp_path / "old", "ironkeep"), []

    def runbook(title, on=controller, **variables):
        return follow(on, "".join(blocks_under(title)), **variables)

    with ExitStack() as stack:
        network = stack.enter_context(Network())
        hub = stack.enter_context(Hub(network.gateway))
        models = {"m-Q4_K_M.gguf": tiny_gguf(tmp_path / "a.gguf"), "m-Q8_0.gguf": tiny_gguf(tmp_path / "b.gguf", 8192)}
        hub.add("lab/m", models)

        def boot(vm):
            guests.append(Guest(vm.user, vm.ssh_keys, network, {upstream.path: "/srv/engine"}))
            stack.callback(guests[-1].close)
            guests[-1].start()

        pve = stack.enter_context(Simulator(on_start=boot))
        image = {"image_url": pve.settings()["image_url"]}
        notify = {"type": "command", "command": ["cat"]}
        share(controller, pve, hf_endpoint=hub.url, trust_http=True, proxmox=image, notify=notify)
        writing, provisioning = blocks_under("A first VM")
        pve.cluster.access.run_pveum(follow(controller, writing, ADDRESS=network.cidr, MODEL="hf:lab/m:Q4_K_M").out)
        assert "Nothing was found" in follow(controller, provisioning).out

        guests[0].run(driver(590))
        assert "a rebuild is due: driver none -> nvidia 590" in runbook("After a driver update").out
        assert controller.history()[-1]["outcomes"][0]["verdict"] == "promoted"

        _, culprit, _ = upstream.commit(), upstream.commit(garble=True), upstream.commit(garble=True)
        controller.run("rebuild", expect=3)
        looking, retrying = blocks_under("A rejected build")
        assert "wrong where the incumbent is right" in follow(controller, looking).out
        assert culprit in (controller.folder / "upstream-issue.md").read_text()
        fixed = upstream.commit()
        follow(controller, retrying)
        assert controller.server()["commit"] == fixed

        assert "notifier 1 (command): sent" in runbook("An alert").out
        pid = controller.server()["pid"]
        runbook("Stopping a server for a while")
        assert controller.server()["pid"] not in (pid, None)

        assert "unloaded" in runbook("Freeing memory").out
        assert "promoted" in runbook("Why an answer was slow, or what happened last night").out
        assert controller.run("chat", "--message", "The capital of France?").out == "Paris\n"

        assert "b1001" in runbook("Rolling back").out
        runbook("Changing the model", MODEL="hf:lab/m:Q8_0")
        served = controller.server()
        assert served["model"].endswith("m-Q8_0.gguf")

        assert "Paris" in runbook("Trying a model, and removing it", MODEL="hf:lab/m:Q4_K_M").out
        assert list(controller.status()["servers"]) == ["chat"]

        door = controller.run("connect", "--json").json
        packing, unpacking = blocks_under("Moving to a new controller")
        follow(controller, packing)
        successor = Controller(tmp_path / "new", "ironkeep")
        successor.environment["PROXMOX_TOKEN_SECRET"] = pve.secret
        shutil.copy(controller.folder / "controller.tar", successor.folder)
        shutil.rmtree(controller.folder)
        assert "healthy" in follow(successor, unpacking).out

        guests[0].close()
        pve.vms.clear(), pve.cluster.storages["local-lvm"].volumes.clear()
        assert "Paris" in run_printed_curl(runbook("Recreating a lost VM", successor).out)
        restored = successor.server()
        assert (restored["commit"], restored["model_sha256"]) == (served["commit"], served["model_sha256"])
        assert restored["commit"] != upstream.head and len(guests) == 2
        assert requests.get(f"{door['base_url']}/models", headers={"Authorization": f"Bearer {door['api_key']}"}).ok


def test_the_readmes_machine_of_your_own(box):
    box.file.unlink()
    (box.file.parent / "_defaults.yaml").write_text("engine: {source: /srv/engine}")
    (block,) = blocks_under("A machine of your own", "README.md")
    assert "healthy" in follow(box, block, BOX=f"llama@{box.guest.address}", MODEL="/srv/model.gguf").out


def test_adopting_a_slow_vm(box, tmp_path):
    plain = [f"-DGGML_{name}=OFF" for name in ("NATIVE", "AVX", "AVX2")]
    shutil.copy(box.upstream.build_by_hand(tmp_path / "by-hand", *plain), box.guest.root / "opt")
    unit = (
        "[Service]\nExecStart=/opt/llama-server -m /srv/model.gguf --port 8888\n[Install]\nWantedBy=multi-user.target"
    )
    box.guest.run("cat > /etc/systemd/system/mine.service; systemctl enable --now mine", input=unit)
    with Simulator(on_start=lambda vm: box.guest.start(), on_stop=lambda vm: box.guest.stop()) as pve:
        vm = pve.add_usual_vm(105)
        share(box, pve)
        variables = {"VMID": 105, "LOGIN": "llama", "GUEST": box.guest.address, "MODEL": "/srv/model.gguf"}
        done = follow(box, *blocks_under("Adopting a slow VM"), **variables)
    assert "built without AVX" in done.out and "; before, " in done.out and vm.config["cpu"] == "host"


def test_from_real_cron_and_a_real_timer(tmp_path):
    """The guest is the controller too, with its own Python and our packages."""
    binds = {CHECKOUT: "/srv/checkout", site.getsitepackages()[0]: "/srv/packages-of-ours"}
    with ssh_host(tmp_path, sudo=False, binds=binds) as box:
        guest = box.guest

        def as_user(script):
            enter = "systemd-run --quiet --wait --pipe --uid=llama -p PAMName=login bash"
            return guest.run(enter, input=f"mkdir -p ~/llamawright; cd ~/llamawright\n{script}").stdout

        def cron_fires():
            guest.run("rm -f /tmp/said /tmp/status /run/crond.reboot; systemctl restart cron")
            status = eventually(lambda: guest.run("cat /tmp/status", check=False).stdout)
            return int(status), guest.run("cat /tmp/said").stdout

        def a_month_goes_by():
            guest.run("""sed -i 's/"refreshed_at": .*/"refreshed_at": 1,/' /home/llama/root/state.json""")

        guest.run("systemd-run --wait loginctl enable-linger llama")
        host = "{local: true, root: ~/root, supervisor: background, engine: {source: /srv/engine}, "
        host += "servers: {chat: {model: /srv/model.gguf}}, gate: {tolerance: 40}}"
        as_user(f"""set -e
            cp -r /srv/checkout/{{inv,tasks.py,requirements.txt,src,playbooks,templates,hosts}} .
            python3 -m venv --without-pip .venv; cp requirements.txt .venv/installed.txt
            echo /srv/packages-of-ours > $(echo .venv/lib/*/site-packages)/ours.pth
            echo '{host}' > hosts/box.yaml; ./inv provision --host box""")
        with_cron, with_systemd = blocks_under("From cron or a systemd timer")
        as_user(with_cron)
        as_user(
            r"crontab -l | sed 's,17 4 \* \* \*,@reboot,; s,$, >/tmp/said 2>\&1; echo $? >/tmp/status,' | crontab -"
        )
        assert cron_fires() == (0, "")

        box.upstream.commit(garble=True), a_month_goes_by()
        status, said = cron_fires()
        assert status == 3 and "goes on serving" in said and "\x1b" not in said
        box.upstream.commit(), a_month_goes_by()
        status, said = cron_fires()
        assert status == 0 and "now serves" in said

        as_user(f"set -e\n{with_systemd}systemctl --user is-active llamawright.timer")
        assert as_user("systemctl --user start llamawright && journalctl --user -o cat -t inv") == ""

        a_month_goes_by(), guest.run("mount -t tmpfs none /srv/engine; mkdir /srv/engine/.git")
        assert cron_fires()[0] == 1
        as_user("echo 'local: perhaps' > hosts/box.yaml")
        assert cron_fires()[0] == 2
