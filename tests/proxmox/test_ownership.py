"""Only a VM that we made is ever touched."""

import pytest

from llamawright.agent.errors import BadInput, Failure
from llamawright.proxmox.guests import VirtualMachine
from tests.lab.pve.cluster import Node
from tests.proxmox.support import KEY, Recorder, spec_for


def assert_refused(pve, machine, message):
    pve.requests.clear()
    for attempt in (machine.pending, machine.destroy, lambda: machine.ensure(KEY)):
        with pytest.raises(BadInput, match=message):
            attempt()
    assert pve.changes == []


@pytest.mark.parametrize("listed_by_name_at", [0, float("inf")])
def test_somebody_elses_vm_with_our_name(pve, machine, listed_by_name_at):
    pve.add_vm(150, name="IronKeep").listed_by_name_at = listed_by_name_at
    assert_refused(pve, machine(), "VM 150 on pve has the name .* did not make it")


@pytest.mark.parametrize(("kind", "word"), [("qemu", "VM"), ("lxc", "Container")])
def test_somebody_elses_guest_with_our_id(pve, machine, kind, word):
    pve.add_vm(150, name="mail").kind = kind
    assert_refused(pve, machine(vmid=150), f"{word} 150 on pve has the id")


def test_a_guest_with_our_id_that_the_token_cannot_see(pve, machine):
    pve.add_vm(150, name="mail")
    pve.cluster.access.grants["/vms/150"] = set()
    assert_refused(pve, machine(vmid=150), "cannot see")


def test_the_vm_of_another_host_file_with_the_same_dns_name(pve, machine):
    machine("iron_keep").ensure(KEY)
    assert_refused(pve, machine("iron-keep"), "did not make it for iron-keep")


def test_our_vm_once_it_has_been_made_a_template(pve, machine):
    machine().ensure(KEY)
    pve.vms[100].config["template"] = "1"
    assert_refused(pve, machine(), "will not touch it")


def test_a_clone_of_our_vm_is_not_ours(pve, machine):
    machine().ensure(KEY)
    pve.add_vm(150, **{key: value for key, value in pve.vms[100].config.items() if key != "smbios1"})
    machine().destroy()
    assert list(pve.vms) == [150]
    assert_refused(pve, machine(), "VM 150")


def test_a_restored_backup_has_to_be_told_apart_by_id(pve, machine):
    machine().ensure(KEY)
    pve.vms[100].listed_by_name_at = 0
    pve.add_vm(150, **pve.vms[100].config)
    assert_refused(pve, machine(), "Set `vmid` to 100 or 150")
    assert machine(vmid=150).find().vmid == 150


def test_changing_vmid_does_not_make_a_second_vm(pve, machine):
    machine(vmid=120).ensure(KEY)
    assert_refused(pve, machine(vmid=121), "has the id 120, but the host file says 121")


def test_our_vm_is_found_after_a_move_a_new_name_and_more_notes(pve, machine):
    machine().ensure(KEY)
    pve.cluster.nodes["second"] = Node("avx2")
    vm = pve.vms[100]
    vm.node, vm.listed_by_name_at = "second", 0
    vm.config |= {"name": "renamed", "description": f"Mine.\n{vm.config['description']}Ask first.\n"}
    assert machine().pending() == []
    machine().destroy()
    assert pve.vms == {}


def test_a_node_that_is_down_matters_only_if_our_vm_may_be_there(pve, machine):
    pve.cluster.nodes["down"] = Node("avx2", online=False)
    pve.add_vm(150, node="down", name="foundry")
    assert "start the VM" in machine(vmid=100).ensure(KEY)
    remembering = VirtualMachine("foundry", spec_for(pve), Recorder(), last_id=150)  # a down node lists no names
    for attempt in (machine("foundry", vmid=150), remembering):
        with pytest.raises(Failure, match="No route to host"):
            attempt.ensure(KEY)


def test_a_vm_deleted_while_we_look_is_passed_over(pve, machine):
    pve.add_vm(150, name="ironkeep")
    pve.before("150/config", pve.vms.clear)
    assert machine().find() is None


def test_losing_the_race_for_an_id_takes_the_next(pve, machine):
    pve.before("POST .*/qemu$", lambda: pve.add_vm(100, name="faster"))
    machine().ensure(KEY)
    assert {vmid: vm.config["name"] for vmid, vm in pve.vms.items()} == {100: "faster", 101: "ironkeep"}
    assert not [change for change in pve.changes if "/100" in change.path]


def test_losing_the_race_for_a_chosen_id_is_an_error(pve, machine):
    pve.before("POST .*/qemu$", lambda: pve.add_vm(120, name="faster"))
    with pytest.raises(Failure, match="VM 120 already exists"):
        machine(vmid=120).ensure(KEY)
    assert [vm.config["name"] for vm in pve.vms.values()] == ["faster"]
