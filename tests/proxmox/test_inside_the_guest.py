"""What Proxmox has recorded is not always what the guest has. No guest boots: a shell answers for it."""

from types import SimpleNamespace

import pytest

from llamawright.agent.errors import Failure
from llamawright.agent.host import Consent
from llamawright.commands import provisioning
from llamawright.commands.frame import running
from llamawright.commands.targets import Targets
from llamawright.config.document import Document
from llamawright.config.loading import parse_host
from llamawright.remote import ssh
from llamawright.remote.runner import Unreachable
from llamawright.remote.shell import Shell
from llamawright.steps import container, vm
from llamawright.steps.session import Session
from tests.proxmox.support import Recorder

LEASE = "192.0.2.77"
STATIC = "192.0.2.10"
CONTAINER = {"kind": "container", "image_url": None}
GIB = 2**30


class Inside:
    """Runs the first two steps with no terminal, on a guest that is as the simulator has it."""

    def __init__(self, pve, controller):
        self.pve, self.controller = pve, controller
        self.lease = LEASE
        self.tried = []
        self.refuses_the_key = False
        self.counts = 0
        self.round_after_count = None
        self.cloud_init_status = 0
        self.cloud_init_grows_it = True
        self.waits_for_networkd = False

    def provision(self, yes=False, **proxmox):
        self.controller.write(proxmox=proxmox)
        self.tried.clear()
        session = Session(parse_host(Document(self.controller.file)), Recorder(), yes=yes)
        vm.vm(session)
        vm.guest(session)
        return session

    def plan(self, **proxmox):
        self.controller.write(proxmox=proxmox)
        session = Session(parse_host(Document(self.controller.file)), Recorder(), dry=True)
        return session, vm.vm(session) + vm.guest(session)

    def log_in(self, login, reporter, pin):
        address, given = login.address.partition("@")[2], self.pve.vms[100].address
        self.tried.append(address)
        if self.refuses_the_key:
            raise ssh.LoginRefused("It refused the login.", "Use ssh-copy-id.")
        if address not in ((self.lease, "box.lan") if given == "dhcp" else (given.partition("/")[0],)):
            raise Unreachable(f"Cannot reach {address}.")
        return SimpleNamespace(address=address, has_pinned=False, close=lambda: None)

    def run(self, script, as_root, on_line):
        guest = self.pve.vms[100]
        if "sched_getaffinity" in script:
            on_line(str(guest.cpus))
            self.counts += 1
            if self.counts == self.round_after_count:
                self.pve.cluster.round_of_pvestatd()
        elif "stat -f" in script:
            on_line(str(guest.file_system // 1024))
        elif "is-enabled" in script:
            return 0 if self.waits_for_networkd else 1
        elif "systemctl disable" in script:
            self.waits_for_networkd = False
        elif "growpart" in script:
            guest.file_system += GIB * self.cloud_init_grows_it
            return self.cloud_init_status
        return 0


@pytest.fixture
def inside(pve, controller, monkeypatch):
    inside = Inside(pve, controller)
    monkeypatch.setenv("XDG_DATA_HOME", controller.environment["XDG_DATA_HOME"])
    monkeypatch.setattr(Recorder, "confirm", lambda self, question: None, raising=False)
    monkeypatch.setattr(ssh, "SshRunner", inside.log_in)
    monkeypatch.setattr(Shell, "run", inside.run)
    monkeypatch.setattr(Session, "change", lambda self, change: [])
    monkeypatch.setattr(vm, "_prepare_for_a_restart", Session.disconnect)
    monkeypatch.setattr(vm, "BOOT_SECONDS", 0)
    monkeypatch.setattr(container, "PAUSE_SECONDS", 0)
    pve.cluster.on_start = lambda guest: setattr(guest, "leased", [f"{LEASE}/24"])
    controller.environment["PROXMOX_TOKEN_SECRET"] = pve.secret
    controller.write(proxmox=pve.settings() | {"address": f"{STATIC}/24"}, servers={"chat": {"model": "/m.gguf"}})
    return inside


@pytest.mark.parametrize("cores", [1, 4])
def test_nothing_goes_on_until_a_container_has_its_new_cores(pve, inside, cores):
    inside.provision(**CONTAINER, cores=2)
    inside.round_after_count = inside.counts + 3
    assert inside.provision(cores=cores).left_undone == []
    assert (pve.vms[100].cpus, pve.vms[100].starts) == (cores, 1)


def test_a_plan_does_not_judge_the_servers_by_cores_that_are_about_to_change(inside):
    inside.provision(**CONTAINER, cores=2)
    assert not inside.plan(memory="9G")[0].awaits_cpu
    assert inside.plan(cores=1)[0].awaits_cpu


def test_only_our_own_container_is_stopped_from_waiting_for_networkd(pve, inside):
    inside.provision(**CONTAINER)
    inside.waits_for_networkd = True
    (change,) = inside.plan()[1]
    assert "disable systemd-networkd-wait-online" in change and inside.waits_for_networkd
    inside.provision()
    assert not inside.waits_for_networkd
    inside.waits_for_networkd = True
    (warning,) = inside.provision(vmid=100, adopt=True).watcher.warnings
    assert "systemctl disable --now" in warning and inside.waits_for_networkd


def test_cores_that_never_come_are_left_undone_on_every_run(pve, inside, monkeypatch):
    monkeypatch.setattr(container, "CORES_SECONDS", -1)
    inside.provision(**CONTAINER, cores=2)
    for _ in range(2):
        (undone,) = inside.provision(cores=1).left_undone
        assert "has 2 CPU(s)" in undone.cause and "restart pvestatd` on pve" in undone.fix
    pve.vms[100].config["lxc"] = "[['lxc.cgroup2.cpuset.cpus', '0-1']]"
    fixed = inside.provision()
    assert fixed.left_undone == [] and "cpuset" in fixed.watcher.warnings[0]


def test_a_container_that_was_not_given_its_static_address_is_reached_at_its_lease(pve, inside):
    inside.provision(**CONTAINER, address="dhcp")
    for inside.lease in (LEASE, "192.0.2.78"):
        pve.vms[100].leased = [f"{inside.lease}/24"]
        (undone,) = inside.provision(address=f"{STATIC}/24").left_undone
        assert "--yes" in undone.fix and inside.tried == [inside.lease]
    assert inside.provision(yes=True).left_undone == [] and inside.tried == [STATIC]


def test_a_vm_with_no_guest_agent_is_reached_where_it_last_answered_or_not_waited_for(inside, monkeypatch):
    inside.provision(address="dhcp", hostname="box.lan")
    session = inside.provision(address=f"{STATIC}/24", hostname=None)
    assert inside.tried == ["box.lan"]
    session.record.notes.address = None
    session.record.save()
    monkeypatch.setattr(vm, "BOOT_SECONDS", 3)
    with pytest.raises(Unreachable, match="keeps its old settings until it is restarted"):
        inside.provision()
    assert inside.tried == [STATIC]


@pytest.mark.parametrize("is_running", [True, False])
def test_a_containers_file_system_that_did_not_grow_is_left_undone_until_it_has(pve, inside, is_running):
    inside.provision(**CONTAINER, disk="8G")
    assert inside.provision(disk="9G").left_undone == []
    pve.cluster.nodes["pve"].resize2fs_works, pve.vms[100].running = False, is_running
    for _ in range(2):
        (undone,) = inside.provision(disk="10G").left_undone
        assert "resize2fs" in undone.cause and "pct resize 100 rootfs" in undone.fix
    assert [each.cause for each in inside.plan()[0].left_undone] == [undone.cause]
    pve.vms[100].file_system = 10 * GIB
    assert inside.provision().left_undone == []


@pytest.mark.parametrize("status", [0, 1])
def test_a_vms_too_whatever_cloud_init_says(pve, inside, status):
    inside.provision()
    pve.vms[100].file_system = 62 * GIB
    assert inside.provision(disk="65G").left_undone == []
    inside.cloud_init_status, inside.cloud_init_grows_it = status, False
    for _ in range(2):
        (undone,) = inside.provision(disk="100G").left_undone
        assert "growpart" in undone.fix
    inside.cloud_init_grows_it, size = True, pve.vms[100].file_system
    assert inside.plan()[0].left_undone and pve.vms[100].file_system == size
    pve.vms[100].file_system = 98 * GIB
    assert inside.provision().left_undone == []


def test_a_disk_that_proxmox_would_not_grow_leaves_nothing_to_fill(pve, inside):
    inside.provision()
    pve.vms[100].file_system, inside.cloud_init_grows_it = 62 * GIB, False
    pve.cluster.tasks.end_next("resize", "No space left on device")
    with pytest.raises(Failure, match="No space"):
        inside.provision(disk="100G")
    assert inside.provision(disk="64G").left_undone == []


def test_a_first_boot_is_announced_also_by_the_run_that_finishes_the_guest(pve, inside):
    pve.fail("status/start", 595, "Connection refused")
    with pytest.raises(Failure, match="Connection refused"):
        inside.provision()
    assert "boots for the first time" in inside.provision().watcher.notes[0]
    assert inside.provision().watcher.notes == []


def test_a_guest_that_is_adopted_after_a_failed_creation_is_not_restarted_for_silence(pve, inside):
    pve.cluster.tasks.end_next("qmcreate", "No space left on device")
    with pytest.raises(Failure, match="No space"):
        inside.provision()
    pve.add_container(100, cpuunits="100")
    with pytest.raises(Unreachable):
        inside.provision(**CONTAINER, vmid=100, adopt=True, address=None)
    assert pve.vms[100].starts == 0


@pytest.mark.parametrize(("silences", "said"), [(2, "the guest agent confirms"), (3, "no guest agent confirmed")])
def test_a_guest_agent_that_is_still_starting_is_asked_again_for_the_host_key(inside, monkeypatch, silences, said):
    session = inside.provision()
    session.shell.runner.verify_host_key = iter([False] * silences + [True]).__next__
    monkeypatch.setattr(Session, "change", lambda self, change: ["install the QEMU guest agent"])
    monkeypatch.setattr(vm, "wait_for_ssh", lambda session: None)
    monkeypatch.setattr(vm, "PAUSE_SECONDS", 0)
    vm.guest(session)
    assert session.watcher.notes[-1].startswith(said)


def test_nobody_is_told_to_copy_a_key_to_a_guest_that_has_no_password(inside):
    inside.refuses_the_key = True
    with pytest.raises(Failure) as caught:
        inside.provision()
    assert "cloud-init" in caught.value.fix and "ssh-copy-id" not in caught.value.fix


def test_a_skipped_restart_is_listed_in_the_json_and_is_no_success(inside, controller, monkeypatch):
    inside.provision(**CONTAINER)
    controller.write(proxmox={"memory": "4G"})
    monkeypatch.chdir(controller.file.parents[1])
    monkeypatch.setattr(provisioning, "run_playbook", lambda session, name: vm.vm(session))
    monkeypatch.setattr(provisioning, "_show_servers", lambda frame, session: None)
    monkeypatch.setattr(Session, "remember", lambda session: None)
    with running(json=True, quiet=True, dry=False, debug=False) as frame:
        provisioning.provision(frame, Targets("box", None), None, False, False, Consent(), False)
    (undone,) = frame.document["left_undone"]
    assert frame.exit_status == 3 and "memory from 8G to 4G" in undone["cause"] and "--yes" in undone["fix"]


def test_a_plan_does_not_call_a_host_right_while_something_is_left_to_its_owner(
    inside, controller, monkeypatch, capsys
):
    inside.provision(**CONTAINER, disk="9G")
    controller.write(proxmox={"disk": "8G"})
    monkeypatch.chdir(controller.file.parents[1])
    monkeypatch.setattr(provisioning, "run_playbook", lambda session, name: vm.vm(session))
    agent = SimpleNamespace(ask=lambda query: provisioning.Differences([], {}))
    monkeypatch.setattr(Session, "agent", agent, raising=False)
    with running(json=False, quiet=True, dry=True, debug=False) as frame:
        provisioning.plan(frame, Targets("box", None), None)
    assert len(frame.document["left_undone"]) == 1 and "differs from its file" in capsys.readouterr().out


def test_a_containers_plan_does_not_call_it_a_vm(pve, inside, controller):
    inside.provision(**CONTAINER)
    pve.vms[100].running = False  # so that the plan does not log in
    controller.write(proxmox={"memory": "4G"})
    shown = controller.run("plan")
    assert "The container's" in shown.out and "VM" not in shown.out + shown.err
