import pytest

from llamawright.proxmox import power, tasks
from llamawright.proxmox.guests import Container, VirtualMachine
from tests.lab.pve import Simulator
from tests.proxmox.support import Recorder, spec_for


@pytest.fixture
def version():
    """Tests that matter on both releases parametrize this."""
    return 9


@pytest.fixture
def pve(version, monkeypatch):
    monkeypatch.setattr(tasks, "FIRST_PAUSE_SECONDS", 0.002)
    monkeypatch.setattr(power, "HA_PAUSE_SECONDS", 0.02)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Simulator(version=version, task_seconds=0.001) as simulator:
        monkeypatch.setenv("PROXMOX_TOKEN_SECRET", simulator.secret)
        yield simulator


@pytest.fixture
def reporter():
    return Recorder()


@pytest.fixture
def machine(pve, reporter):
    """Each call gives a new object, as each run of the command does."""
    return lambda name="ironkeep", **settings: VirtualMachine(name, spec_for(pve, **settings), reporter)


@pytest.fixture
def container(pve, reporter):
    usual = {"kind": "container", "image": "debian-13", "image_url": None}
    return lambda **settings: Container("ironkeep", spec_for(pve, **usual | settings), reporter)


@pytest.fixture
def adopted(pve, machine):
    pve.add_usual_vm(105)
    return lambda **settings: machine(**{"vmid": 105, "adopt": True, "address": None, "gateway": None} | settings)
