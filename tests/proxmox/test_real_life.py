"""What real clusters have beside the documented path."""

import pytest
import yaml

from llamawright.agent.errors import BadInput, Failure
from llamawright.proxmox.client import Client
from llamawright.proxmox.guests import VirtualMachine
from tests.lab.controller import CHECKOUT
from tests.lab.pve import cloud_init
from tests.lab.pve.cluster import Node, properties
from tests.proxmox.support import KEY, new_key, spec_for


def test_a_vm_under_ha_is_really_restarted_and_stays_up(pve, adopted):
    vm = pve.vms[105]
    vm.ha = "started"
    adopted(memory=8192).ensure("", may_restart=True)
    assert (vm.running, vm.starts, vm.config["memory"]) == (True, 1, "8192")
    pve.cluster.tasks.join()
    assert (vm.running, vm.ha) == (True, "started")


def test_a_vm_under_ha_is_stopped_before_it_is_deleted(pve, machine):
    machine().ensure(KEY)
    pve.vms[100].ha = "started"
    machine().destroy()
    assert pve.vms == {}


def test_a_start_that_the_ha_manager_gives_up_on_is_undone(pve, adopted):
    vm = pve.vms[105]
    vm.ha = "started"
    with pytest.raises(Failure, match=r"(?s)HA manager has given up.*old settings back"):
        adopted(cpu="SapphireRapids").ensure("", may_restart=True)
    assert vm.running and vm.config["cpu"] == "x86-64-v2-AES"


@pytest.mark.parametrize(("throttles", "cores"), [({"vcpus": "1", "cpulimit": "1.5"}, None), ({"vcpus": "4"}, 2)])
def test_throttles_are_listed_and_removed(pve, adopted, throttles, cores):
    pve.vms[105].config |= throttles
    assert all(f"({option})" in " ".join(adopted(cores=cores).pending()) for option in throttles)
    adopted(cores=cores).ensure("", may_restart=True)
    assert not throttles.keys() & pve.vms[105].config.keys() and adopted(cores=cores).pending() == []


def test_limits_that_take_nothing_away_stay(pve, adopted):
    pve.vms[105].config |= {"cpu": "host", "balloon": "0", "vcpus": "4", "cpulimit": "0", "cpuunits": "100"}
    assert adopted().pending() == []


def test_a_clone_keeps_its_cards_options_and_not_the_templates_password_gateway_or_throttles(pve, machine):
    card = "virtio=BC:24:11:AA:BB:CC,bridge=vmbr0,firewall=1,mtu=9000,tag=5"
    pve.add_template(9000, cipassword="x", ipconfig0="ip=10.9.9.9/24,gw=10.9.9.1", net0=card, vcpus="1", cpulimit="1")
    machine(template=9000, gateway=None).ensure(KEY)
    config = pve.vms[100].config
    assert not {"cipassword", "vcpus", "cpulimit"} & config.keys() and config["ipconfig0"] == "ip=192.0.2.10/24"
    assert properties(config["net0"]).items() >= {"firewall": "1", "mtu": "9000", "tag": "5"}.items()


@pytest.mark.parametrize(("address", "gateway"), [("192.0.2.11/24", "192.0.2.1"), ("198.51.100.7/24", None)])
def test_a_gateway_stays_only_with_its_network(pve, machine, address, gateway):
    machine().ensure(KEY)
    machine(address=address, gateway=None).ensure(KEY, may_restart=True)
    assert pve.vms[100].gateway == gateway


def test_a_vm_that_the_token_stops_seeing_is_not_taken_for_gone(pve, machine, reporter):
    machine().ensure(KEY)
    pve.cluster.access.grants["/vms/100"] = set()
    remembering = VirtualMachine("ironkeep", spec_for(pve), reporter, last_id=100)
    for attempt in (remembering.plan, remembering.destroy, lambda: remembering.ensure(KEY)):
        with pytest.raises(Failure, match=r"ironkeep was VM 100.*can no longer see it"):
            attempt()
    del pve.vms[100]
    assert remembering.find() is None


@pytest.mark.parametrize("at_creation", [True, False])
def test_a_gpu_does_not_end_snapshots_on_file_storage(pve, machine, at_creation):
    pve.cluster.mappings["rtx"], pve.cluster.storages["local-lvm"].type = ["pve"], "dir"
    machine(gpus=("rtx",) * at_creation).ensure(KEY)
    machine(gpus=("rtx",)).ensure(KEY, may_restart=True)
    assert "take a snapshot" in machine(gpus=("rtx",), snapshot=True, memory=4096).ensure(KEY, may_restart=True)


def test_a_failed_start_shows_what_qemu_said(adopted):
    with pytest.raises(Failure, match="code 1\n  kvm: Host doesn't support requested features\n"):
        adopted(cpu="SapphireRapids").ensure("", may_restart=True)


def test_a_clone_needs_the_templates_bridges_and_mappings(pve, machine):
    pve.cluster.mappings["rtx"] = ["pve"]
    pve.add_template(9000, net1="virtio=BC:24:11:00:00:09,bridge=vmbr1,tag=5", hostpci0="mapping=rtx")
    pve.cluster.access.grants |= {"/sdn/zones/localnetwork/vmbr1": set(), "/mapping": set()}
    with pytest.raises(Failure, match=r"vmbr1/5: SDN.Use\n  /mapping/pci/rtx: Mapping.Use") as caught:
        machine(template=9000).plan()
    pve.cluster.access.run_pveum(caught.value.fix)
    assert "start the VM" in machine(template=9000).ensure(KEY)


def test_a_clone_goes_to_another_node_only_onto_shared_storage(pve, machine):
    pve.cluster.nodes["faster"] = Node(f"{pve.cluster.nodes['pve'].flags} avx512f avx512bw avx512cd avx512dq avx512vl")
    pve.cluster.storages["local"].shared = True
    pve.add_template(9000, scsi0="local:vm-9000-disk-0,size=4G")
    with pytest.raises(BadInput, match="only onto shared storage"):
        machine(template=9000, node="faster").plan()
    machine(template=9000, node="auto").ensure(KEY)
    assert pve.vms[100].node == "pve"


@pytest.mark.parametrize("resolver", ["127.0.0.1", "100.100.100.100", "::1"])
def test_a_resolver_that_only_the_node_can_reach_is_named(pve, machine, reporter, resolver):
    dns = pve.cluster.nodes["pve"].dns
    dns |= {"dns1": resolver, "dns2": "192.0.2.53"}
    machine().plan()
    del dns["dns2"]
    machine(nameservers=("192.0.2.53",)).plan()
    assert reporter.warnings == []
    machine().plan()
    assert resolver in reporter.warnings[0]


@pytest.mark.parametrize("comment", ["work: laptop: 2024", "me: here", "a #b", "trailing:", "zoë@höme"])
def test_a_keys_comment_cannot_break_the_user_data(pve, machine, comment):
    key = new_key(comment)
    machine(ssh_keys=(key,)).ensure(KEY)
    ours, theirs = yaml.safe_load(cloud_init.files_of(pve.vms[100], {})["user"])["ssh_authorized_keys"]
    assert ours == KEY and theirs.split()[:2] == key.split()[:2]


def test_a_leftover_disk_is_named_and_not_tried_again(pve, machine):
    pve.cluster.storages["local-lvm"].volumes["vm-100-cloudinit"] = b""
    with pytest.raises(Failure, match="left this disk behind"):
        machine().ensure(KEY)
    assert sum(change.path.endswith("/qemu") for change in pve.changes) == 1


def test_missing_vendor_data_is_found_as_early_as_the_token_can_tell(pve, machine):
    def with_a_snippet():
        return machine(vendor_data="local:snippets/agent.yaml")

    with pytest.raises(BadInput, match="does not take `snippets`"):
        with_a_snippet().plan()
    pve.cluster.storages["local"].content.add("snippets")
    with pytest.raises(BadInput, match=r"has no snippet local:snippets/agent\.yaml"):
        with_a_snippet().plan()
    pve.cluster.access.grants["/"].remove("Datastore.Allocate")
    with pytest.raises(Failure, match="Put that file on the node"):
        with_a_snippet().ensure(KEY)
    pve.cluster.storages["local"].volumes["snippets/agent.yaml"] = b""
    assert with_a_snippet().ensure(KEY) == ["start the VM"]


def test_a_missing_pool_is_not_blamed_on_a_privilege(pve, machine):
    with pytest.raises(BadInput, match="pveum pool add nope"):
        machine(pool="nope").plan()
    pve.cluster.access.grants["/"].remove("Pool.Audit")
    with pytest.raises(Failure, match="Fix: Correct `pool`"):
        machine(pool="nope").ensure(KEY)


def test_the_advice_says_which_certificate_to_compare(machine):
    with pytest.raises(Failure, match=r"pveproxy-ssl\.pem, or else for pve-ssl\.pem"):
        machine(fingerprint=None).plan()


def test_what_would_be_hot_plugged_is_changed_while_the_vm_is_off(pve, adopted):
    pve.vms[105].config |= {"hotplug": "network,disk,memory,cpu", "vcpus": "2"}
    adopted(memory=8192).ensure("", may_restart=True)
    assert (pve.vms[105].config["memory"], pve.vms[105].pending) == ("8192", {})


@pytest.mark.parametrize("version", [8])
def test_the_manuals_token_can_be_made_before_proxmox_had_the_privilege_to_download(pve, machine):
    access, pve.cluster.release = pve.cluster.access, "8.0.4"
    access.known.remove("Sys.AccessNetwork")
    access.grants.clear()
    manual = (CHECKOUT / "docs/proxmox.md").read_text().replace("\\\n", "").splitlines()
    access.run_pveum("\n".join(line for line in manual if "Sys.AccessNetwork" not in line))
    pve.add_template(9000)
    assert "start the VM" in machine(template=9000).ensure(KEY)


def test_a_paused_vm_is_named_before_anything_is_left_pending(pve, adopted):
    pve.vms[105].halted_as = "io-error"
    with pytest.raises(Failure, match=r"(?s)io-error.*qm resume 105"):
        adopted().ensure("", may_restart=True)
    assert pve.changes == []


def test_a_hibernated_vm_is_to_be_resumed_and_not_unlocked(pve, adopted):
    pve.vms[105].running, pve.vms[105].config["lock"] = False, "suspended"
    with pytest.raises(Failure, match="hibernated") as caught:
        adopted().ensure("", may_restart=True)
    assert "unlock" not in caught.value.fix


def test_an_answer_of_null_is_proxmoxs_own(pve):
    container = pve.add_container(105)
    container.running = False
    client = Client(spec_for(pve))
    client.put("/nodes/pve/lxc/105/config", {"cores": 2})
    assert client.get_if_any("/nodes/pve/lxc/105/interfaces") is None and container.config["cores"] == "2"
