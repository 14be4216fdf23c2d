"""What the agent makes of a container's view of its node."""

import uuid
from dataclasses import replace
from types import SimpleNamespace

import pytest

from llamawright.agent.builds import toolkits
from llamawright.agent.doctor.faults import broken_driver
from llamawright.agent.errors import Failure
from llamawright.agent.hardware import container, drivers
from llamawright.agent.hardware.facts import read_facts
from llamawright.agent.hardware.gpu import Gpu, read_gpus
from llamawright.agent.hardware.resources import Cores, read_cores
from llamawright.agent.schedule import triggers
from llamawright.agent.spec import ServerSpec
from llamawright.agent.store.state import Server, Switch
from tests.lab import cards

MISMATCH = "Failed to initialize NVML: Driver/library version mismatch"


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def system(tmp_path):
    """A node with four cores of two threads each."""
    write(tmp_path / "run/systemd/container", "lxc\n")
    for cpu in range(8):
        write(tmp_path / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list", f"{cpu % 4},{cpu % 4 + 4}")
    return tmp_path


def test_the_threads_stay_the_same_wherever_the_node_moves_the_container(system):
    assert read_cores(system, {0, 4}) == read_cores(system, {1, 2}) == Cores(2, 2, 1)
    assert read_cores(system, range(8)) == Cores(8, 4, 1)


def test_more_or_fewer_cores_make_a_rebuild_due_unless_the_threads_are_the_owners(monkeypatch):
    monkeypatch.setattr(triggers, "is_lxc", lambda: True)
    host = SimpleNamespace(facts=SimpleNamespace(cores=Cores(2, 2, 1)))

    def changed(count, **settings):
        incumbent = SimpleNamespace(settings=ServerSpec(model=(), **settings), arguments=("--threads", count))
        return triggers._changed_cores(host, incumbent)

    assert (changed("4"), changed("2"), changed("4", threads=4)) == ("4 -> 2", None, None)


def test_only_a_card_whose_device_is_shared_counts(system):
    cards.pci_device(system, "0000:00:02.0", "0x8086", "0x46d1", **{"drm/renderD128/dev": "226:128"})
    cards.pci_device(system, "0000:01:00.0", "0x10de", "0x2504")
    assert read_gpus(system) == ()
    write(system / "dev/dri/renderD128")
    assert [card.vendor for card in read_gpus(system)] == ["Intel"]
    write(system / "dev/nvidiactl")
    assert [card.vendor for card in read_gpus(system)] == ["Intel", "NVIDIA"]


def test_a_node_whose_driver_has_moved_ahead_is_named_by_the_build_the_installer_and_doctor(tmp_path, monkeypatch):
    cards.program(tmp_path, "nvidia-smi", f"echo '{MISMATCH}'; exit 18")
    facts = read_facts()
    facts = replace(facts, gpus=(Gpu("NVIDIA GPU 2504", "", 0, 0, 0),))
    facts = replace(facts, software=replace(facts.software, driver="nvidia 590.48.01"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(container, "manager", lambda: "lxc")
    monkeypatch.setattr(drivers.software, "read_software", lambda: facts.software)
    for attempt in (lambda: toolkits.options_for("cuda", facts), lambda: drivers.missing("cuda", facts.gpus)):
        with pytest.raises(Failure, match=r"(?s)version mismatch.*590\.48\.01\.run --no-kernel-modules"):
            attempt()
    (finding,) = broken_driver(facts, MISMATCH, awaiting_reboot=None)
    assert "590.48.01.run" in finding.fix


def test_a_launcher_whose_sandbox_shows_the_nodes_boot_goes_by_the_one_in_its_unit(monkeypatch):
    containers_boot = uuid.uuid4()
    server = Server(current="1", switch=Switch("2", str(containers_boot)))
    assert server.generation_to_run == "1"
    monkeypatch.setenv("LLAMAWRIGHT_BOOT_ID", containers_boot.hex)
    assert server.generation_to_run == "2"
