"""A server of the user's own is taken over once they agree, and comes back if ours fails."""

import pytest
import requests

from tests.lab.controller import eventually, is_healthy
from tests.lab.pve import Simulator
from tests.lab.ssh_host import ROOT

pytestmark = pytest.mark.system

COMMAND = "/opt/llama-server -m /srv/model.gguf --host 0.0.0.0 --port 8888 --alias theirs --api-key their-key"
UNIT = f"[Service]\nUser=llama\nRestart=always\nExecStart={COMMAND}\n[Install]\nWantedBy=multi-user.target\n"


@pytest.fixture
def theirs(box, tmp_path):
    binary = box.upstream.build_by_hand(tmp_path / "by-hand")
    (box.guest.root / "opt/llama-server").write_bytes(binary.read_bytes())
    box.guest.run("chmod 755 /opt/llama-server")
    box.write(servers={"chat": {"api_key": True, "alias": "ours"}})

    def start(how):
        if how == "unit":
            box.guest.run("cat > /etc/systemd/system/mine.service; systemctl enable --now mine", input=UNIT)
        else:  # in cron's own cgroup, which must not be taken for its unit
            enter = "echo $$ > $(find /sys/fs/cgroup -name cron.service | sort | tail -1)/cgroup.procs"
            box.guest.run(f"{enter}; cd /srv; MINE=1 setsid -f setpriv --reuid llama {COMMAND} &>/dev/null </dev/null")
        eventually(lambda: is_healthy(box.url))

    return start


def who_serves(box):
    eventually(lambda: is_healthy(box.url))
    return requests.get(f"{box.url}/v1/models", headers={"Authorization": "Bearer their-key"}).json()["data"][0]["id"]


def test_a_unit_is_taken_over_and_given_back(box, theirs):
    theirs("unit")
    assert "provision --host box --yes`" in box.run("provision", expect=1).err
    assert "take over from mine.service" in box.run("plan").err
    done = box.run("provision", "--yes", "--json")
    assert done.json["servers"]["chat"]["speeds_before"]["generation"] > 0
    box.guest.reboot()
    assert who_serves(box) == "ours"  # with their clients' key
    assert "their-key" not in done.out + done.err + box.guest.run(f"cat {ROOT}/state.json {ROOT}/history.jsonl").stdout
    box.run("rollback")
    box.guest.reboot()
    assert who_serves(box) == "theirs"


def test_its_key_file_is_read_with_its_own_rights_and_not_roots(box, theirs):
    theirs("unit")
    box.guest.run(
        "echo their-key > /srv/keys; chown root:audio /srv/keys; chmod 640 /srv/keys; "
        "sed -i 's|--api-key .*|--api-key-file /srv/keys\\nGroup=audio|' /etc/systemd/system/mine.service; "
        "systemctl daemon-reload; systemctl restart mine"
    )
    assert who_serves(box) == "theirs"
    box.guest.run("chgrp root /srv/keys")
    assert "Your server has no API key" in box.run("plan").err
    box.guest.run("chgrp audio /srv/keys")
    box.run("provision", "--yes")
    assert who_serves(box) == "ours"


@pytest.mark.parametrize(("how", "room"), [("unit", True), ("by hand", False)])
def test_it_comes_back_when_ours_fails_in_service(box, theirs, how, room):
    theirs(how)
    box.upstream.commit(crash_on_port=8888)
    box.write(gate={"side_by_side": room})
    assert "Your own server was not replaced" in box.run("provision", "--yes", expect=3).err
    box.settle()
    assert who_serves(box) == "theirs"
    assert box.guest.run("ps -o user= -p $(pgrep -f ^/opt/llama-server)").stdout.strip() == "llama"
    box.guest.run("systemctl is-active cron")
    assert "their-key" not in box.guest.run("journalctl -u 'llamawright*'").stdout


def test_it_comes_back_when_the_agent_is_killed_and_when_ours_keeps_crashing(box, theirs):
    theirs("by hand")
    box.upstream.commit(load_seconds=2)
    box.write(gate={"side_by_side": False, "skip": ["long-prompt"]}, playbook="short")
    (box.folder / "playbooks").mkdir()
    (box.folder / "playbooks/short.yaml").write_text("steps: [toolchain, build, models, units, serve]")
    provision = box.start("provision", "--yes")
    eventually(lambda: not is_healthy(box.url))
    box.guest.run(r"pkill -KILL -f '\.pyz job'")
    box.finish(provision, expect=1)
    assert who_serves(box) == "theirs"
    box.settle()
    box.run("provision", "--yes")

    def kill_until_rolled_back():
        box.guest.run("pkill -KILL -f '[/]builds/.*/bin/llama-server.* --port'", check=False)
        return box.runs()[-1]["action"] == "rollback"

    box.settle()
    eventually(kill_until_rolled_back)
    assert who_serves(box) == "theirs"
    assert "MINE=1" in box.guest.run("cat /proc/$(pgrep -f ^/opt/llama-server)/environ").stdout


def test_an_adopted_vm_keeps_a_server_that_was_started_by_hand_through_its_restart(box, theirs):
    theirs("by hand")
    with Simulator(on_start=lambda vm: box.guest.start(), on_stop=lambda vm: box.guest.stop()) as pve:
        vm = pve.add_usual_vm(105)
        login = {"user": "llama", "ssh_key": box.folder / "key", "hostname": box.guest.address}
        box.environment["PROXMOX_TOKEN_SECRET"] = pve.secret
        box.write(ssh=None, proxmox=pve.settings() | {"vmid": 105, "adopt": True} | login)
        assert "after a restart" in box.run("plan").out and not pve.changes
        done = box.run("provision", "--yes")
        assert done.err.index("your own server is serving again") < done.err.index("took over") and "before" in done.out
        assert (who_serves(box), vm.config["cpu"]) == ("ours", "host")
        assert box.run("plan", "--json").json["changed"] is False

        identity, vm.config["smbios1"] = vm.config["smbios1"], "uuid=another"
        assert "is not the one that was adopted" in box.run("provision", "--yes", expect=2).err
        vm.config["smbios1"] = identity
        box.run("destroy", "--yes")
        assert who_serves(box) == "theirs" and vm.running
