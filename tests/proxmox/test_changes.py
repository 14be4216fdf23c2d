"""Changing a VM that exists, whether we made it or adopted it."""

import pytest

from llamawright.agent.errors import BadInput, Failure
from llamawright.proxmox.differences import left_to_the_user
from llamawright.proxmox.guests import Container, VirtualMachine
from tests.proxmox.support import KEY, disks, spec_for

RESTART = "shut the VM down and start it"


@pytest.mark.parametrize("version", [8, 9])
def test_what_was_planned_is_done_once_a_restart_is_agreed(pve, machine):
    pve.cluster.nodes["pve"].bridges += ("vmbr1",)
    machine(cpu="x86-64-v2-AES").ensure(KEY)
    vm, first_boots = pve.vms[100], []
    mac, before = vm.mac, len(pve.changes)
    changed = machine(cores=4, memory=16384, bridge="vmbr1", vlan=7, address="192.0.2.11/24")
    plan = changed.plan()
    assert plan.needs_restart and plan.actions == [
        "change the CPU type from x86-64-v2-AES to host",
        "change the cores from 8 to 4",
        "change the memory from 8G to 16G",
        "change the network from vmbr0 to vmbr1 VLAN 7",
        "change the address from ip=192.0.2.10/24,gw=192.0.2.1 to ip=192.0.2.11/24,gw=192.0.2.1",
        RESTART,
    ]
    assert changed.ensure(KEY) == [] and len(pve.changes) == before
    assert changed.ensure(KEY, True, lambda: first_boots.append(vm.running)) == plan.actions
    assert (vm.running, vm.pending, vm.mac, vm.address, first_boots) == (True, {}, mac, "192.0.2.11/24", [False])
    assert vm.config.items() >= {"cpu": "host", "cores": "4", "memory": "16384"}.items()
    assert changed.pending() == []


def test_adoption_changes_only_the_cpu_type_its_share_and_the_balloon(pve, adopted):
    pve.vms[105].config["cpu"] += ",hidden=1"
    before = dict(pve.vms[105].config)
    adopted().ensure("", may_restart=True)
    assert pve.vms[105].config == before | {"cpu": "host,hidden=1", "balloon": "0", "cpuunits": "1600"}
    with pytest.raises(BadInput, match="was adopted"):
        adopted().destroy()


@pytest.mark.parametrize("kind", ["vm", "container"])
def test_a_guest_goes_first_with_no_restart_unless_its_owner_has_weighed_it(pve, reporter, kind):
    guest = pve.add_usual_vm(105, cpu="host", balloon="0") if kind == "vm" else pve.add_container(105, cores="4")

    def adopted(**settings):
        spec = spec_for(pve, kind=kind, vmid=105, adopt=True, address=None, gateway=None, **settings)
        return (VirtualMachine if kind == "vm" else Container)("ironkeep", spec, reporter)

    guest.config["lock"] = "backup"
    assert adopted().ensure("") == []
    del guest.config["lock"]
    pve.cluster.access.grants["/"].remove("VM.Config.CPU")
    assert adopted().ensure("") == [] and "set 105 --cpuunits 1600" in reporter.notes[-1]
    with pytest.raises(Failure, match=r"VM\.Config\.CPU"):
        adopted(cpu_units=300).ensure("")
    pve.cluster.access.grants["/"].add("VM.Config.CPU")
    assert adopted().ensure("") == ["change the CPU share (cpuunits) from the default to 1600"]
    assert (guest.config["cpuunits"], guest.pending, guest.starts) == ("1600", {}, 0)
    guest.config["cpuunits"] = "50"
    assert adopted().ensure("") == []
    adopted(cpu_units=300).ensure("")
    assert guest.config["cpuunits"] == "300"


def test_a_new_guest_is_made_with_a_share_for_its_cores(pve, machine):
    machine(cores=2).ensure(KEY)
    assert pve.vms[100].config["cpuunits"] == "800"


def test_what_is_already_pending_is_seen_and_not_sent_again(pve, adopted):
    pve.vms[105].config["cpuunits"] = "100"
    pve.vms[105].pending = {"cpu": "cputype=host", "balloon": "0", "cores": "2", "ide2": None}
    plan = adopted().plan()
    assert plan.needs_restart and plan.also_pending == {"cores": "2", "ide2": None}
    adopted().ensure("", may_restart=True)
    assert [change.path.rpartition("/")[2] for change in pve.changes] == ["shutdown", "start"]


def test_a_pending_change_against_the_host_file_is_withdrawn_with_no_restart(pve, adopted):
    adopted().ensure("", may_restart=True)
    pve.vms[105].pending = {"cpu": "kvm64"}
    assert adopted().ensure("") == ["withdraw the pending change of cpu"]
    assert pve.vms[105].pending == {}


def test_a_vm_that_does_not_start_gets_its_old_settings_back(pve, adopted):
    pve.vms[105].config["cpuunits"] = "100"
    before = dict(pve.vms[105].config)
    with pytest.raises(Failure, match=r"QEMU exited.*\n.*\nThe VM has its old settings back"):
        adopted(cpu="SapphireRapids", vlan=7).ensure("", may_restart=True)
    assert (pve.vms[105].running, pve.vms[105].config) == (True, before)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cpu": "x86-64-v4"}, "cannot run the type"),
        ({"cores": 17}, "has 16 threads"),
        ({"bridge": "vmbr9"}, "no bridge named"),
        ({"gpus": ("rtx",)}, "no PCI mapping"),
        ({"vmid": 106}, "no VM 106 to adopt"),
    ],
)
def test_a_change_that_cannot_work_costs_no_outage(pve, adopted, settings, message):
    with pytest.raises(BadInput, match=message):
        adopted(**settings).ensure("", may_restart=True)
    assert pve.changes == []


def test_missing_privileges_are_named_before_any_change(pve, adopted):
    pve.cluster.access.grants["/"] -= {"VM.Config.Memory", "VM.PowerMgmt", "VM.Snapshot"}
    with pytest.raises(Failure, match=r"/vms/105: VM.Config.Memory, VM.PowerMgmt, VM.Snapshot"):
        adopted(snapshot=True).ensure("", may_restart=True)
    assert pve.changes == []


def test_a_snapshot_comes_first_and_without_it_nothing_changes(pve, adopted):
    before, storage = dict(pve.vms[105].config), pve.cluster.storages["local-lvm"]
    storage.takes_snapshots = False
    with pytest.raises(Failure, match="takes no snapshots"):
        adopted(snapshot=True, disk=65536).ensure("", may_restart=True)
    assert (pve.vms[105].config, pve.vms[105].pending) == (before, {})
    storage.takes_snapshots = True
    adopted(snapshot=True, disk=65536).ensure("", may_restart=True)
    assert [config for _, config in pve.vms[105].snapshots.values()] == [before]
    assert "size=64G" in pve.vms[105].config["scsi0"]


def test_a_guest_that_does_not_shut_down_is_left_running(pve, adopted):
    pve.cluster.tasks.end_next("qmshutdown", "VM quit/powerdown failed - got timeout")
    with pytest.raises(Failure, match="did not shut down"):
        adopted().ensure("", may_restart=True)
    assert pve.vms[105].running


def test_what_only_the_user_can_change_is_explained(pve, adopted):
    settings = {"affinity": "0-7", "hugepages": "1024", "mac": "BC:24:11:00:00:02", "disk": 8192}
    adopted(**settings).ensure("", may_restart=True)
    root_only, disk, mac = map(str, left_to_the_user(spec_for(pve, **settings), 105, pve.vms[105].config))
    assert "qm set 105 --affinity 0-7 --hugepages 1024 &&" in root_only and pve.vms[105].config["numa"] == "1"
    assert "never shrunk" in disk and "`mac: BC:24:11:AA:BB:CC`" in mac


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"sockets": "2", "cores": "4", "numa": "1"}),
        ({"cores": 4}, {"sockets": "1", "cores": "4", "numa": None}),
        ({"numa_bind": True, "memory": 8193}, {"numa1": "cpus=4-7,hostnodes=1,memory=4096,policy=bind"}),
    ],
)
def test_sockets_and_numa_mirror_the_node(pve, machine, settings, expected):
    pve.cluster.nodes["pve"].sockets = 2
    machine(**settings).ensure(KEY)
    assert {key: pve.vms[100].config.get(key) for key in expected} == expected
    assert machine(**settings).pending() == []


@pytest.mark.parametrize("at_creation", [True, False])
def test_our_vm_gets_a_gpu_with_q35_and_no_secure_boot(pve, machine, at_creation):
    pve.cluster.mappings["rtx"] = ["pve"]
    machine(gpus=("rtx",) * at_creation).ensure(KEY)
    machine(gpus=("rtx",)).ensure(KEY, may_restart=True)
    config = pve.vms[100].config
    assert (config["machine"], config["bios"], config["hostpci0"]) == ("q35", "ovmf", "mapping=rtx,pcie=1")
    assert "pre-enrolled-keys=0" in config["efidisk0"] and len(disks(pve)) == 3
    assert machine(gpus=("rtx",)).pending() == []


def test_an_adopted_vm_keeps_its_firmware(pve, adopted, reporter):
    pve.cluster.mappings["rtx"] = ["pve"]
    adopted(gpus=("rtx",)).ensure("", may_restart=True)
    assert pve.vms[105].config["hostpci0"] == "mapping=rtx" and "bios" not in pve.vms[105].config
    assert "qm set 105 --machine q35 --bios ovmf" in reporter.warnings[0]


@pytest.mark.parametrize("version", [8, 9])
def test_the_guest_agent_tells_the_address_and_the_host_key(pve, adopted):
    vm, cards = (
        pve.vms[105],
        [{"hardware-address": "02:42:00:00:00:01", "ip-addresses": [{"ip-address": "172.17.0.1"}]}],
    )
    vm.config["agent"] = "enabled=1"
    assert (adopted().address(), adopted().host_key("ssh-ed25519")) == (None, None)
    vm.guest_agent = lambda command, file: f"ssh-ed25519 {file} root@box" if file else cards
    cards.append({"hardware-address": vm.mac.lower(), "ip-addresses": [{"ip-address": "fe80::1%eth0"}]})
    assert adopted().address() is None
    cards[1]["ip-addresses"] += [{"ip-address": "fd00::5"}, {"ip-address": "192.0.2.77"}]
    assert (adopted().address(), adopted().host_key("ssh-ed25519")) == (
        "192.0.2.77",
        "/etc/ssh/ssh_host_ed25519_key.pub",
    )
    pve.cluster.access.grants["/vms/105"] = {"VM.Audit"}
    assert adopted().host_key("ssh-ed25519") is None


def test_a_plan_says_whether_it_changes_the_cpu_type_or_grows_the_disk(adopted):
    plan = adopted().plan()
    assert plan.changes_cpu_type and not plan.grows_disk
    adopted().ensure("", may_restart=True)
    plan = adopted(cores=2, disk=65536).plan()
    assert plan.changes and plan.grows_disk and not plan.changes_cpu_type
