"""The tutorial and the how-to pages that need a guest. tests/tasks/test_manual_on_this_machine.py has the others."""

import shutil
import site
import subprocess
import sys
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import requests
import yaml

from tests.lab.controller import CHECKOUT, Controller, eventually, run_printed_curl
from tests.lab.guest import Guest, Network
from tests.lab.hub import Hub
from tests.lab.inbox import Inbox
from tests.lab.manual import Reader, blocks_of
from tests.lab.pretending import driver
from tests.lab.pve.simulator import Simulator
from tests.lab.releases import Releases, pack, programs_of
from tests.lab.ssh_host import ssh_host
from tests.lab.upstream import Upstream, tiny_gguf

pytestmark = pytest.mark.system

GEMMA = "hf:unsloth/gemma-4-E4B-it-GGUF:Q6_K"


def share(controller, **settings):
    """What the lab has in place of the internet."""
    defaults = {"engine": {"source": "/srv/engine"}, "gate": {"tolerance": 40}} | settings
    (controller.file.parent / "_defaults.yaml").write_text(yaml.safe_dump(defaults))


@pytest.fixture
def lab(tmp_path):
    """A Proxmox node, with GitHub, Hugging Face and a notification service on its network."""
    with ExitStack() as stack:
        lab = SimpleNamespace(upstream=Upstream(tmp_path / "upstream"), guests=[])
        network = stack.enter_context(Network())
        hub = stack.enter_context(Hub(network.gateway))
        smol = {"smollm2-1.7b-instruct-q4_k_m.gguf": tiny_gguf(tmp_path / "a.gguf")}
        hub.add("HuggingFaceTB/SmolLM2-1.7B-Instruct-GGUF", smol)
        hub.add("unsloth/gemma-4-E4B-it-GGUF", {"gemma-Q6_K.gguf": tiny_gguf(tmp_path / "b.gguf", 8192)})
        releases = stack.enter_context(Releases(network.gateway))
        releases.publish("b1001", pack(programs_of(lab.upstream, tmp_path / "prebuilt"), "b1001"))
        lab.inbox = stack.enter_context(Inbox(network.gateway))

        def boot(vm):
            lab.guests.append(Guest(vm.user, vm.ssh_keys, network, {lab.upstream.path: "/srv/engine"}))
            stack.callback(lab.guests[-1].close)
            lab.guests[-1].start()

        lab.pve = stack.enter_context(Simulator(on_start=boot))
        controller = Controller(tmp_path / "old", "home")
        engine = {"source": "/srv/engine", "releases": releases.url}
        image = {"image_url": lab.pve.settings()["image_url"]}
        later = (time.gmtime().tm_hour + 6) % 24  # so that the host does not tune itself meanwhile
        window = {"window": f"{later:02}:00-{later:02}:30"}
        share(controller, engine=engine, hf_endpoint=hub.url, trust_http=True, proxmox=image, rebuild=window)
        examples = {
            "pve.lan": lab.pve.settings()["api"],
            "192.168.1.50/24": network.cidr,
            "192.168.1.50": network.cidr.partition("/")[0],
            "/home/me/llamawright": controller.folder,
            "https://ntfy.lan/llama": lab.inbox.ntfy,
            "https://checks.lan/ping/llama": lab.inbox.ping,
        }
        lab.reader = Reader(controller, examples)
        yield lab


def test_the_life_of_a_vm(lab, tmp_path):
    reader, controller = lab.reader, lab.reader.controller
    follow_the_tutorial(reader, lab.pve)
    reader.edit({"servers": {"chat": {"workload": None}}, "rebuild": {"window": None}})
    give_out_keys(reader)
    get_an_alert(reader, lab)
    update_and_go_back(reader, lab)
    try_a_model(reader)

    with reader.page("slow-answer") as next_block:
        assert "answered" in next_block()
        assert "No search for faster settings has finished" in next_block(expect=1)
        assert "rolled back" in next_block()
    with reader.page("upgrade") as next_block:
        assert "The host is as its file says." in next_block()

    served, door = controller.server(), controller.run("connect", "--json").json
    successor = Controller(tmp_path / "new", "home")
    successor.environment["PROXMOX_TOKEN_SECRET"] = lab.pve.secret
    with reader.page("backup") as next_block:
        next_block()
        shutil.copy(controller.folder / "controller.tar", successor.folder)
        shutil.rmtree(controller.folder)
        reader.sit_at(successor)
        assert "healthy" in next_block()
        lab.guests[0].close()
        lab.pve.vms.clear(), lab.pve.cluster.storages["local-lvm"].volumes.clear()
        assert "Paris" in run_printed_curl(next_block())
    restored = successor.server()
    assert (restored["commit"], restored["model_sha256"]) == (served["commit"], served["model_sha256"])
    assert restored["commit"] != lab.upstream.head and len(lab.guests) == 2
    assert requests.get(f"{door['base_url']}/models", headers={"Authorization": f"Bearer {door['api_key']}"}).ok

    with reader.page("uninstall") as next_block:
        next_block()
    assert not lab.pve.vms


def follow_the_tutorial(reader, pve):
    transcripts = blocks_of("tutorial", "console")

    def next_step(expect=0):
        return reader.replay(transcripts.pop(0), expect)

    next_step()
    pve.cluster.access.grants.clear()
    pve.cluster.access.run_pveum(next_step(expect=2))
    (pasting,) = blocks_of("tutorial", "sh")
    secret = reader.type(f"exec <<< {pve.secret}\n{pasting}printenv PROXMOX_TOKEN_SECRET")
    reader.controller.environment["PROXMOX_TOKEN_SECRET"] = secret.strip()
    pve.cluster.access.run_pveum(next_step())
    printed = "".join([next_step() for _ in range(len(transcripts))])
    client = printed.partition("# The openai library\n")[2].partition("\n\n")[0]
    assert subprocess.check_output([sys.executable, "-c", client], text=True) == "Paris\n"


def give_out_keys(reader):
    reader.edit(blocks_of("how-to/keys", "yaml")[0])
    with reader.page("keys") as next_block:
        printed = next_block()
        url, key = (printed.partition(label)[2].split()[0] for label in ("Base URL", "API key  "))
        question = {"model": "chat", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2}
        assert requests.post(f"{url}/chat/completions", json=question, headers={"x-api-key": key}).ok
        assert "kids" in next_block()
        assert "the old one works for 7 days more" in next_block()


def get_an_alert(reader, lab):
    reader.edit(blocks_of("how-to/alerts", "yaml")[0])
    with reader.page("alerts") as next_block:
        assert "notifier 2 (ping): sent" in next_block()
        lab.guests[0].run(f"kill -9 {reader.controller.server()['pid']}")
        alert = eventually(lambda: [each for each in lab.inbox.at(lab.inbox.ntfy) if "crashed" in each.title])[0]
        assert "`./inv logs --host home --server chat`" in alert.text
        eventually(lambda: reader.controller.server()["healthy"])
        assert "`chat` crashed" in next_block()


def update_and_go_back(reader, lab):
    controller, upstream = reader.controller, lab.upstream
    with reader.page("updates") as next_block:
        newer = upstream.commit()
        next_block()
        assert controller.server()["commit"] == newer

        lab.guests[0].run(driver(590))
        assert "a rebuild is due: driver none -> nvidia 590" in next_block()
        assert not controller.status()["due"]

        _, culprit, _ = upstream.commit(), upstream.commit(garble=True), upstream.commit(garble=True)
        controller.run("rebuild", expect=3)
        assert "wrong where the old one is right" in next_block()
        assert culprit in (controller.folder / "upstream-issue.md").read_text()

        earlier = controller.server()["previous"]
        assert "`chat` is back on version" in next_block()
        lab.guests[0].run("rm -r /sys/module/nvidia")  # which that build has never seen
        assert controller.server()["generation"] in earlier


def try_a_model(reader):
    controller = reader.controller
    with reader.page("models") as next_block:
        assert "Q6_K" in next_block()
        assert "Paris" in next_block()
        assert "unload `trial`" in next_block()
        assert "start `trial`" in next_block()
        next_block()
        assert list(controller.status()["servers"]) == ["chat"]
        reader.edit(blocks_of("how-to/models", "yaml")[0])
        next_block()
    assert controller.server()["model"].endswith("gemma-Q6_K.gguf")


def test_a_linux_box_over_ssh(box):
    box.file.unlink()
    share(box)
    reader = Reader(box, {"me@box.lan": f"llama@{box.guest.address}", GEMMA: "/srv/model.gguf"})
    assert "healthy" in reader.type(blocks_of("how-to/linux-box", "sh")[0])


def test_a_slow_server_that_was_built_by_hand(box, tmp_path):
    plain = [f"-DGGML_{name}=OFF" for name in ("NATIVE", "AVX", "AVX2")]
    shutil.copy(box.upstream.build_by_hand(tmp_path / "by-hand", *plain), box.guest.root / "opt")
    start = "ExecStart=/opt/llama-server -m /srv/model.gguf --port 8888"
    unit = f"[Service]\nUser=llama\n{start}\n[Install]\nWantedBy=multi-user.target"
    box.guest.run("cat > /etc/systemd/system/mine.service; systemctl enable --now mine", input=unit)
    box.file.unlink()
    share(box)

    def theirs_runs():
        return box.guest.run("systemctl is-active mine", check=False).returncode == 0

    with Simulator(on_start=lambda vm: box.guest.start(), on_stop=lambda vm: box.guest.stop()) as pve:
        vm, address = pve.add_usual_vm(105), box.guest.address
        box.environment["PROXMOX_TOKEN_SECRET"] = pve.secret
        examples = {"oldbox.lan": address, "box.lan": address, "pve.lan": pve.settings()["api"]}
        reader = Reader(box, examples | {"me@": "llama@", "--user me": "--user llama"})
        with reader.page("from-llama-server") as next_block:
            next_block()
            assert "took over from mine.service" in next_block() and not theirs_runs()
            next_block()
            assert theirs_runs()
        box.run("destroy", "--yes")
        with reader.page("adopt-a-vm") as next_block:
            assert "built without AVX" in next_block()
            next_block()
            assert "; before, " in next_block() and vm.config["cpu"] == "host"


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
        with_cron, with_systemd = blocks_of("how-to/cron", "sh")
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
