"""A guest runs on when its node loses a device, and then cannot start again."""

import pytest

from llamawright.agent.errors import Failure
from tests.proxmox.support import KEY

CARD = "/dev/dri/renderD128"


@pytest.fixture
def sharing(pve, container):
    container().ensure(KEY)
    pve.vms[100].config["dev0"] = f"{CARD},gid=992,mode=0660"
    return pve.vms[100]


def failure_of(guest) -> Failure:
    with pytest.raises(Failure) as caught:
        guest.ensure(KEY, may_restart=True)
    return caught.value


def test_a_container_is_not_shut_down_until_its_device_is_back(pve, container, sharing):
    before = dict(sharing.config)
    failure = failure_of(container(memory=4096))
    assert (sharing.running, sharing.starts, sharing.config) == (True, 1, before)
    assert CARD in failure.cause and "still running" in failure.cause
    assert failure.fix.endswith("pct shutdown 100 && pct set 100 --delete dev0")
    pve.cluster.nodes["pve"].devices.add(CARD)
    container(memory=4096).ensure(KEY, may_restart=True)
    assert (sharing.running, sharing.config) == (True, before | {"memory": "4096"})


def test_one_whose_device_goes_during_the_restart_is_said_to_be_stopped(pve, container, sharing):
    pve.cluster.nodes["pve"].devices.add(CARD)
    pve.before("status/shutdown", pve.cluster.nodes["pve"].devices.clear)
    failure = failure_of(container(memory=4096))
    assert "is still stopped" in failure.cause and failure.fix.endswith("\n  pct set 100 --delete dev0")
    assert (sharing.running, sharing.config["memory"]) == (False, "8192")


@pytest.mark.parametrize(("running", "settings"), [(False, {}), (True, {"memory": 16384})])
def test_a_start_and_a_change_at_once_name_roots_remedies_too(container, sharing, running, settings):
    sharing.running = running
    sharing.config |= {"dev0": "/dev/nvidia0", "dev1": "path=/dev/nvidiactl", "dev2": "/dev/ttyUSB0"}
    fix = failure_of(container(**settings)).fix
    assert "nvidia-modprobe" in fix and fix.endswith("pct set 100 --delete dev0,dev1")


def test_a_vm_is_not_shut_down_while_its_card_is_gone(pve, machine):
    pve.cluster.mappings["rtx"] = ["pve"]
    machine(gpus=("rtx",)).ensure(KEY)
    pve.cluster.mappings["rtx"], vm = [], pve.vms[100]
    failure = failure_of(machine(memory=4096))
    assert (vm.running, vm.starts, vm.pending) == (True, 1, {})
    assert "still running" in failure.cause and failure.fix.endswith("qm set 100 --delete hostpci0")
    vm.pending["hostpci0"] = None
    machine(memory=4096).ensure(KEY, may_restart=True)
    assert (vm.running, vm.config["memory"]) == (True, "4096")


@pytest.mark.parametrize("kind", ["machine", "container"])
def test_a_guest_that_is_left_stopped_for_any_reason_is_said_to_be(pve, request, kind):
    guest = request.getfixturevalue(kind)
    guest().ensure(KEY)
    pve.fail("status/start", 595, "Connection refused")
    assert "may still be stopped" in failure_of(guest(memory=4096)).cause
    guest().ensure(KEY)
    pve.cluster.nodes["pve"].bridges = ()
    failure = failure_of(guest(memory=2048))
    assert "vmbr0" in failure.cause and "is still stopped" in failure.cause and not pve.vms[100].running
