"""What cannot work is refused before anything changes, with advice that does work."""

from pathlib import Path

import pytest

from llamawright.agent.errors import BadInput, Failure
from llamawright.proxmox import privileges
from tests.proxmox.support import KEY, assert_one_finished_vm, spec_for

MANUAL = Path(__file__).parents[2] / "docs" / "proxmox.md"


@pytest.mark.parametrize("version", [8, 9])
@pytest.mark.parametrize("settings", [{}, {"pool": "ai", "vlan": 7, "vmid": 120}])
def test_a_bare_token_is_told_everything_it_needs_at_once(pve, machine, settings):
    pve.cluster.pools.add("ai")
    pve.cluster.access.grants.clear()
    with pytest.raises(Failure, match="lacks these privileges") as caught:
        machine(**settings).ensure(KEY)
    assert pve.changes == []

    pve.cluster.access.run_pveum(caught.value.fix)
    machine(**settings).ensure(KEY)
    assert_one_finished_vm(pve)
    machine(**settings).destroy()
    assert pve.vms == {}
    assert ("/vms" in pve.cluster.access.grants) == ("pool" not in settings)


@pytest.mark.parametrize("version", [8, 9])
def test_the_token_in_the_manual_is_enough(pve, machine):
    pve.cluster.access.grants.clear()
    pve.cluster.access.run_pveum(MANUAL.read_text())
    machine().ensure(KEY)
    assert machine().node_cpu_flags()
    assert machine().destroy()


def test_every_privilege_that_is_asked_for_is_really_needed(pve, machine, monkeypatch):
    needs = privileges.to_create(spec_for(pve), 100)
    monkeypatch.setattr(privileges, "require", lambda *_: None)
    for withheld in (privilege for need in needs for privilege in need.privileges):
        pve.vms.clear()
        pve.cluster.storages["local"].volumes.clear()
        pve.cluster.access.grants = {}
        for need in needs:
            pve.cluster.access.grants.setdefault(need.path, set()).update(set(need.privileges) - {withheld})
        with pytest.raises(Failure):
            machine().ensure(KEY)


def test_only_what_is_missing_is_named(pve, machine):
    pve.cluster.access.grants["/"] -= {"VM.Config.CPU", "SDN.Use", "Sys.AccessNetwork"}  # has Sys.Modify
    with pytest.raises(Failure) as caught:
        machine().pending()
    assert caught.value.cause.splitlines()[1:] == [
        "  /vms: VM.Config.CPU",
        "  /sdn/zones/localnetwork/vmbr0: SDN.Use",
    ]


def test_an_existing_vm_is_not_half_changed_or_half_destroyed(pve, machine):
    machine().ensure(KEY)
    pve.requests.clear()
    pve.cluster.access.grants["/"] -= {"VM.Allocate"}
    with pytest.raises(Failure, match=r"/vms: VM\.Allocate"):
        machine().destroy()
    pve.vms[100].running = False
    pve.cluster.access.grants["/"] -= {"VM.PowerMgmt"}
    with pytest.raises(Failure, match=r"/vms: VM\.PowerMgmt"):
        machine(disk=2**17).ensure(KEY)
    assert pve.changes == []


def test_a_token_that_sees_no_vms_does_not_claim_there_is_nothing_to_destroy(pve, machine):
    machine().ensure(KEY)
    pve.cluster.access.grants.clear()
    with pytest.raises(Failure, match=r"VM\.Audit"):
        machine().destroy()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"node": "pve2"}, "no node named pve2"),
        ({"storage": "tank"}, r"no active storage named tank.\n.*such as local-lvm"),
        ({"storage": "local"}, "does not take `images`"),
        ({"bridge": "vmbr9"}, r"no bridge named vmbr9.\n.*such as vmbr0"),
        ({"cpu": "x86-64-v4"}, r"cannot run the type x86-64-v4.\n.*x86-64-v3"),
        ({"gpus": ("rtx",)}, "no PCI mapping named rtx"),
        ({"template": 9000}, "no template with the id 9000"),
        ({"cores": 17}, "has 16 threads"),
        ({"memory": 2**20}, "has 256G in all"),
    ],
)
def test_a_setting_that_the_node_cannot_meet(pve, machine, settings, message):
    with pytest.raises(BadInput, match=message):
        machine(**settings).ensure(KEY)
    assert pve.changes == []


def test_storage_without_import_content_gets_a_line_that_keeps_its_other_content(pve, machine):
    pve.cluster.storages["local"].content.remove("import")
    with pytest.raises(BadInput, match="pvesm set local --content backup,import,iso,vztmpl"):
        machine().pending()


def test_a_release_that_cannot_import(pve, machine):
    pve.cluster.release = "8.3.5"
    with pytest.raises(Failure, match=r"8\.3\.5 cannot import.*\n.*Set `template`"):
        machine().pending()
