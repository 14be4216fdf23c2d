"""Provisioning over real SSH, under real systemd."""

import re

import pytest
import requests

from tests.lab.controller import CHECKOUT, eventually, is_healthy, run_printed_curl
from tests.lab.ironkeep import lab_ironkeep
from tests.lab.ssh_host import ROOT, SERVER, ssh_host
from tests.lab.upstream import Upstream, tiny_gguf

pytestmark = pytest.mark.system


@pytest.mark.extended  # the tutorial takes the same path
def test_a_proxmox_vm_from_creation_to_deletion(tmp_path):
    source, model = Upstream(tmp_path / "ik", "ik_llama.cpp").path, tiny_gguf(tmp_path / "m.gguf")
    with lab_ironkeep(tmp_path, "ik_llama.cpp", source, model, "amx_tile amx_int8 amx_bf16") as lab:
        run = lab.controller.run
        assert "would download" in run("provision", "--dry").err
        assert not lab.pve.changes and not (tmp_path / "data").exists()

        first = run("provision")
        assert "Paris" in run_printed_curl(first.out)
        (vm,) = lab.pve.vms.values()
        assert (vm.config["cpu"], str(vm.config["onboot"])) == ("host", "1")
        features = lab.controller.server()["features"]
        hides = "AVX512-VNNI" in features and "AMX-TILE" not in features
        assert ("The node has AMX-TILE, AMX-INT8, AMX-BF16, which the VM hides" in first.err) == hides
        lab.guest.run("systemctl is-active qemu-guest-agent && command -v ccache ninja")
        url = lab.controller.server()["url"]
        assert requests.get(f"{url}/props").status_code == 401

        changes = len(lab.pve.changes)
        assert run("provision", "--json").json["changed"] is False
        assert len(lab.pve.changes) == changes
        lab.guest.reboot()
        eventually(lambda: is_healthy(url))
        key = lab.guest.run("cat /var/lib/llamawright/ironkeep/keys/chat").stdout.strip()
        seen = lab.guest.run("journalctl; ps axww").stdout + first.out + first.err
        assert key not in seen and lab.pve.secret not in seen

        run("destroy", "--yes")
        assert not lab.pve.vms and not (tmp_path / "data/llamawright/controller/ironkeep").exists()


def test_the_sandbox_and_a_model_in_a_closed_home_folder(box):
    guest = box.guest
    tiny_gguf(guest.root / "home/llama/my 100% mödels/a:b.gguf")
    tiny_gguf(guest.root / "home/llama/private.gguf").chmod(0o600)
    guest.run("chmod 700 /home/llama")
    awkward = '{"a": "%h $HOME; \\\\b"}'
    chat = {"model": "~/my 100% mödels/a:b.gguf", "draft": "~/private.gguf", "chat_template_kwargs": awkward}
    box.write(engine={"openblas": True}, servers={"chat": chat | {"listen": "127.0.0.1", "api_key": True}})
    before = guest.run("getent passwd; find /etc/systemd /var/lib/llamawright /var/cache/llamawright*", check=False)
    first = box.run("provision")
    assert "Paris" in run_printed_curl(first.out)  # through ssh, since it listens on the guest's loopback
    assert re.findall(r"cannot read (.*), so it gets a copy", first.err) == ["/home/llama/private.gguf"]
    pid = box.server()["pid"]
    assert awkward in guest.run(f"cat /proc/{pid}/cmdline").stdout.split("\0")
    assert guest.run(f"ls -A /proc/{pid}/root/home; ps -o user:20= -p {pid}").stdout.split() == ["llamawright"]
    assert guest.run(f"stat -c %U {ROOT}/work/build/bin/llama-server").stdout.strip() == "llamawright-build"
    assert guest.run(f"find {ROOT} -path {ROOT}/work -prune -o ! -user root -print").stdout == ""
    guest.run(f"systemd-analyze security --threshold=20 {SERVER}")
    guest.run("systemd-analyze verify --recursive-errors=no /etc/systemd/system/llamawright-*.{service,timer,path}")
    assert "listening" in box.run("logs").out

    box.run("destroy", "--yes")
    after = guest.run("getent passwd; find /etc/systemd /var/lib/llamawright /var/cache/llamawright*", check=False)
    left = set(after.stdout.splitlines()) - set(before.stdout.splitlines())
    assert left <= {"/etc/systemd/system/paths.target.wants"}
    assert guest.run("stat -c %a /home/llama /home/llama/private.gguf").stdout.split() == ["700", "600"]


def test_a_template_that_breaks_the_server_is_undone(box, tmp_path):
    box.write(root="/opt/llamä 100%h")
    box.run("provision")
    (tmp_path / "templates").mkdir()
    template = (CHECKOUT / "templates/server.service.j2").read_text()
    (tmp_path / "templates/server.service.j2").write_text(template.replace("UMask", "InaccessiblePaths=/srv\nUMask"))
    assert "Its old unit is back" in box.run("provision", expect=3).err
    assert is_healthy(box.url)
    assert box.guest.run("ls /opt/*/private/jobs/*.pyz | wc -l").stdout.strip() in ("0", "1")  # jobs tidied up


def test_a_host_key_is_pinned_at_first_use(box):
    box.run("provision", "--dry")
    assert "pinned the SSH host key" in box.run("detect").err
    box.guest.run("rm /etc/ssh/ssh_host_*; ssh-keygen -A; systemctl restart ssh")
    assert "not the pinned" in box.run("provision", expect=1).err


def test_a_wrong_key_and_a_host_that_is_off(box):
    box.write(ssh={"address": f"nobody@{box.guest.address}"})
    assert "refused the login nobody" in box.run("detect", expect=1).err
    box.guest.stop()
    assert box.run("status", "--json", expect=1).json["hosts"]["box"]["state"] == "unreachable"
    box.write(rebuild={"often_off": True})
    assert box.run("status", "--json").json["hosts"]["box"]["state"] == "off"
    assert box.run("rebuild", "--if-due").err == ""


def test_without_root_everything_stays_in_the_users_data_and_cache_folders(tmp_path):
    with ssh_host(tmp_path, sudo=False) as box:
        box.guest.run("systemd-run --wait loginctl enable-linger llama && touch /run/before")
        assert "cannot use sudo" in box.run("provision").err
        outside = "find / -xdev -user llama -newer /run/before -type f,l ! -path '/home/llama/.local/share/*'"
        assert box.guest.run(f"{outside} ! -path '/home/llama/.cache/llamawright/*'").stdout == ""
        assert box.status()["supervisor"] == "systemd"
        box.upstream.commit()
        box.run("rebuild")
        box.guest.reboot()
        eventually(lambda: is_healthy(box.url))
        box.run("destroy", "--yes")
        assert not is_healthy(box.url)
        assert box.guest.run("find /home/llama/.local/share -name '*llamawright-*'").stdout == ""
        box.guest.run("test ! -e /home/llama/.cache/llamawright")


def test_sudo_with_a_password(tmp_path):
    with ssh_host(tmp_path, sudo=False) as box:
        box.guest.run("echo 'llama:s3cret pw' | chpasswd; echo 'llama ALL=(ALL) ALL' > /etc/sudoers.d/llama")
        box.write(sudo_password={"env": "SUDO_PW"})
        box.environment["SUDO_PW"] = "wrong"
        assert "sudo refused the password" in box.run("provision", expect=1).err
        box.environment["SUDO_PW"] = "s3cret pw"
        box.run("provision")
        assert box.state()["scope"] == "system"
        assert "s3cret" not in box.guest.run(f"journalctl; cat {ROOT}/private/*.json").stdout


def test_a_vms_host_key_is_checked_by_its_guest_agent_and_follows_it(tmp_path):
    with lab_ironkeep(tmp_path, "llama.cpp", Upstream(tmp_path / "up").path, tiny_gguf(tmp_path / "m.gguf")) as lab:
        (tmp_path / "playbooks").mkdir()
        (tmp_path / "playbooks/provision.yaml").write_text("steps: [vm, guest]")
        run, boot = lab.controller.run, lab.pve.cluster.on_start

        def boot_with_another_key(vm):
            boot(vm)
            vm.guest_agent = lambda command, file: "ssh-ed25519 AAAA"

        lab.pve.cluster.on_start = boot_with_another_key
        assert "not the one that the VM's guest agent reports" in run("provision", expect=1).err
        (vm,) = lab.pve.vms.values()
        vm.guest_agent = lambda command, file: (lab.guest.root / file[1:]).read_text()
        assert "as the guest agent reports it" in run("provision").err

        def with_new_host_keys(expect):
            lab.guest.run("rm /etc/ssh/ssh_host_*; ssh-keygen -A; systemctl restart ssh")
            return run("detect", expect=expect).err

        assert "has new SSH host keys" in with_new_host_keys(expect=0)
        vm.guest_agent = None  # from here on, only cloud-init's instance id can account for them
        assert "not the pinned" in with_new_host_keys(expect=1)
        vm.config["name"] = "renamed"
        assert "has new SSH host keys" in run("provision").err
        lab.pve.cluster.nodes["pve"].dns["search"] = "elsewhere"
        assert "has new SSH host keys" in with_new_host_keys(expect=0)
        assert "not the pinned" in with_new_host_keys(expect=1)

        pins = tmp_path / "data/llamawright/controller/ironkeep/known_hosts"
        pins.write_text(pins.read_text().replace(lab.guest.address, "its-last-lease"))
        lab.controller.write(proxmox={"memory": "4G"})
        declined = run("provision", expect=1).err
        assert "add --yes" in declined and "not the pinned" in declined and vm.config["memory"] == "16384"
