"""Containers, through the API."""

import pytest

from llamawright.agent.errors import BadInput, Failure
from llamawright.proxmox.devices import commands_to_share
from tests.lab.pve.mirror import IMAGE_PATH
from tests.proxmox.support import KEY, disks, spec_for

TEMPLATE = "vztmpl/debian-13-standard_13.10-1_amd64.tar.zst"


@pytest.mark.parametrize("version", [8, 9])
def test_from_the_catalogue_to_deletion(pve, container):
    planned = container().pending()
    assert planned == ["download debian-13 to local", "create container ironkeep on pve", "start the container"]
    assert pve.changes == [] and container().ensure(KEY) == planned
    made = pve.vms[100]
    assert (made.kind, made.running, made.ssh_keys, made.address) == ("lxc", True, [KEY], "192.0.2.10/24")
    assert made.config.items() >= {"unprivileged": "1", "features": "nesting=1", "swap": "0", "onboot": "1"}.items()
    assert "cores" not in made.config and "size=64G" in made.config["rootfs"]
    assert list(pve.cluster.storages["local"].volumes) == [TEMPLATE]
    assert container().pending() == [] and container().address() == "192.0.2.10"
    assert container().destroy() == ["stop container 100", "delete container 100 and its disks"]
    assert (pve.vms, disks(pve)) == ({}, [])


def test_more_memory_cores_and_disk_need_no_restart(pve, container):
    container().ensure(KEY)
    pve.vms[100].config["cpulimit"] = "2"
    larger = container(cores=4, memory=16384, disk=2**17)
    plan = larger.plan()
    assert not plan.needs_restart and len(plan.actions) == 4 and larger.ensure(KEY) == plan.actions
    assert pve.vms[100].starts == 1 and larger.pending() == []


def test_less_memory_and_another_network_wait_for_an_agreed_restart(pve, container):
    container().ensure(KEY)
    made, mac = pve.vms[100], pve.vms[100].mac
    moved = container(memory=4096, vlan=7, address="192.0.2.11/24", nameservers=("192.0.2.2",), snapshot=True)
    before = dict(made.config)
    assert moved.ensure(KEY) == [] and made.config == before
    done = moved.ensure(KEY, True, before_first_boot=lambda: pytest.fail("a container keeps its host keys"))
    assert (done[0], done[-1]) == ("take a snapshot", "shut the container down and start it")
    assert (made.mac, made.address, made.pending, made.starts) == (mac, "192.0.2.11/24", {}, 2)
    assert moved.pending() == []


def test_one_that_does_not_start_gets_its_old_settings_back(pve, container):
    container().ensure(KEY)
    before = dict(pve.vms[100].config)
    pve.cluster.tasks.end_next("vzstart", "startup for container '100' failed")
    with pytest.raises(Failure, match="The container has its old settings back"):
        container(vlan=7, nameservers=("192.0.2.2",)).ensure(KEY, may_restart=True)
    assert (pve.vms[100].running, pve.vms[100].config) == (True, before)


@pytest.mark.parametrize("version", [8, 9])
def test_the_node_tells_the_address_of_an_adopted_one(pve, container):
    theirs = pve.add_container(105, cpuunits="100")
    adopted = container(vmid=105, adopt=True, address=None, gateway=None)
    assert adopted.pending() == [] and adopted.address() is None
    theirs.leased = ["192.0.2.77/24"]
    assert adopted.address() == "192.0.2.77"
    theirs.running = False
    assert adopted.address() is None
    with pytest.raises(BadInput, match="was adopted"):
        adopted.destroy()


def test_it_is_found_after_a_rename_and_its_clone_is_not_ours(pve, container):
    container().ensure(KEY)
    pve.vms[100].config["hostname"] = "renamed"
    pve.add_container(101, hostname="copy", description=pve.vms[100].config["description"])
    pve.vms[100].ha = "started"
    container().destroy()
    assert list(pve.vms) == [101]


def test_one_kind_is_never_taken_for_the_other(pve, container, machine):
    container().ensure(KEY)
    for mistaken in (machine(), machine(vmid=100, adopt=True)):
        with pytest.raises(BadInput, match="Set `kind: container`"):
            mistaken.ensure(KEY)
    assert len(pve.vms) == 1


def test_a_mirror_serves_in_place_of_the_catalogue(pve, container):
    pve.mirror.files["/images/own.tar.zst"] = pve.mirror.files[IMAGE_PATH]
    checksum = pve.mirror.files["/images/SHA256SUMS"].splitlines()[1].split()[0].decode()
    with pytest.raises(BadInput, match="made from an archive"):
        container(image_url=pve.settings()["image_url"]).plan()
    url = pve.settings()["image_url"].replace("cloud-amd64.img", "own.tar.zst")
    assert "start the container" in container(image_url=url, image_checksum=checksum).ensure(KEY)


def test_what_the_node_lacks_is_named_first(pve, container):
    with pytest.raises(BadInput, match="no template for debian-12"):
        container(image="debian-12").ensure(KEY)
    pve.cluster.storages["local-lvm"].content.remove("rootdir")
    with pytest.raises(BadInput, match="does not take `rootdir`"):
        container().ensure(KEY)
    assert pve.changes == []


def test_the_line_for_root_mends_a_device_in_its_slot_and_adds_the_rest(pve):
    paths = spec_for(pve, kind="container", gpus=("intel", "nvidia")).shared_devices
    config = {"dev0": "/dev/bus/usb/001/002", "dev2": "path=/dev/dri/renderD128,gid=44"}
    modprobe, line = commands_to_share(105, config, paths, group=992)
    assert modprobe.startswith("nvidia-modprobe -u")
    assert line.replace(",gid=992,mode=0660", "") == (
        "pct set 105 --dev2 /dev/dri/renderD128 --dev1 /dev/nvidia0 --dev3 /dev/nvidiactl --dev4 /dev/nvidia-uvm "
        "--dev5 /dev/nvidia-uvm-tools && pct reboot 105"
    )


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"template": 9000}, "no such setting"),
        ({"cpu": "kvm64"}, "whole CPU"),
        ({"user": "me"}, "keys to root"),
        ({"gpus": ["rtx3060"]}, "mappings are for VMs"),
    ],
)
def test_what_only_a_vm_has_is_refused_with_its_line(controller, pve, setting, message):
    block = pve.settings() | {"kind": "container", "address": "dhcp"} | setting
    controller.write(proxmox=block, servers={"chat": {"model": "/m.gguf"}})
    complaint = controller.run("plan", expect=2).err
    assert message in complaint and "box.yaml:" in complaint and pve.requests == []
