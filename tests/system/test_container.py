"""A real, unprivileged container, made through the Proxmox simulator."""

import re

import pytest

from tests.lab.container_host import container_host
from tests.lab.controller import run_printed_curl
from tests.lab.ssh_host import SERVER
from tests.lab.upstream import Upstream, tiny_gguf

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("container")
    with container_host(folder, "llama.cpp", Upstream(folder / "up").path, tiny_gguf(folder / "m.gguf")) as lab:
        (folder / "playbooks").mkdir()
        (folder / "playbooks/bare.yaml").write_text("steps: [vm]")
        lab.controller.run("provision", "--playbook", "bare", expect=1)  # which leaves it with no Python
        yield lab


def test_from_no_python_and_no_sudo_to_a_sandboxed_server(lab):
    run, guest = lab.controller.run, lab.guest
    assert guest.run("command -v sudo python3; awk '{print $2}' /proc/self/uid_map").stdout == "100000\n"
    assert "would install Python" in run("plan").err
    lab.controller.write(door={"listen": "0.0.0.0"})
    first = run("provision")
    assert "Paris" in run_printed_curl(first.out) and "may not mount" not in first.err
    assert guest.run("systemctl is-enabled systemd-networkd-wait-online", check=False).stdout == "disabled\n"
    guest.run(f"systemd-analyze security --threshold=20 {SERVER}")
    changes = len(lab.pve.changes)
    assert run("provision", "--json").json["changed"] is False and len(lab.pve.changes) == changes


def test_a_card_is_shared_by_root_and_tried_as_the_servers_account(lab):
    run, guest = lab.controller.run, lab.guest
    lab.controller.write(proxmox={"gpus": ["intel"]})
    said = run("provision", expect=1).err
    line = re.search(r"pct set 100 --dev0 /dev/dri/renderD128,gid=(\d+),mode=0660 && pct reboot 100", said)
    assert "No such file" in said and line
    guest.run("mkdir /dev/dri; install -m 660 /dev/null /dev/dri/renderD128")  # a plain file stands for the device
    assert "Permission denied" in run("provision", expect=1).err
    guest.run(f"chgrp {line[1]} /dev/dri/renderD128")
    run("provision")
    lab.controller.write(proxmox={"gpus": []})


def test_where_it_may_not_mount_the_sandbox_steps_down_and_says_so(lab):
    lab.guest.may_mount = False
    lab.guest.reboot()
    lab.controller.write(servers={"chat": {"top_k": 20}})
    again = lab.controller.run("provision")
    assert "--features nesting=1" in again.err and "Paris" in run_printed_curl(again.out)
    assert lab.guest.run(f"ps -o user:20= -p {lab.controller.server()['pid']}").stdout.strip() == "llamawright"


def test_it_is_restarted_for_less_memory_and_then_destroyed(lab):
    lab.controller.write(proxmox={"memory": "4G"})
    assert "Paris" in run_printed_curl(lab.controller.run("provision", "--yes").out)
    assert lab.pve.vms[100].starts == 2
    lab.controller.run("destroy", "--yes")
    assert not lab.pve.vms and not lab.guest.running
