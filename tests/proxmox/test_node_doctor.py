"""`doctor` for every guest that a token can see."""

import pytest

from tests.lab.pve.cluster import Node


@pytest.fixture
def doctor(controller, pve):
    controller.environment["PROXMOX_TOKEN_SECRET"] = pve.secret
    where = ["--proxmox", pve.settings()["api"], "--fingerprint", pve.certificate.fingerprint]
    return lambda *flags, expect=0: controller.run("doctor", *where, *flags, host=False, expect=expect)


def found(diagnosis):
    return {(int(finding["server"].split()[1]), finding["id"]) for finding in diagnosis["findings"]}


def test_each_thing_that_slows_a_guest_is_found_and_a_sound_one_is_left_alone(pve, doctor):
    flags = pve.cluster.nodes["pve"].flags
    pve.cluster.nodes |= {"twin": Node(flags, sockets=2), "down": Node(flags, online=False)}
    pve.add_usual_vm(100, cpu="host")
    pve.add_usual_vm(101, vcpus="2", cpulimit="1", balloon="2048")
    pve.add_container(102, cpulimit="0.5")
    pve.add_template(9000)
    pve.add_usual_vm(200, "twin", cpu="host", cores="16")
    pve.add_usual_vm(201, "twin", cpu="Haswell", cores="8", sockets="2", numa="1")
    pve.add_usual_vm(300, "down")
    diagnosis = doctor("--json").json
    assert found(diagnosis) == {
        *((101, fault) for fault in ("hidden-cpu", "vcpus", "cpulimit", "balloon")),
        (102, "cpulimit"),
        *((200, fault) for fault in ("numa", "hyperthreads", "overcommitted")),
        *((201, fault) for fault in ("hidden-cpu", "hyperthreads", "overcommitted")),
    }
    assert len(diagnosis["servers"]) == 5 and "The guests on down" in diagnosis["unchecked"][0]
    assert "pct set 102 --delete cpulimit" in doctor().out and pve.changes == []


def test_a_token_that_sees_nothing_is_told_what_to_ask_for(pve, doctor):
    pve.add_usual_vm(100)
    pve.cluster.access.grants.clear()
    pve.cluster.access.run_pveum(doctor(expect=1).err)
    assert found(doctor("--json").json) == {(100, "hidden-cpu")}


def test_a_host_file_names_the_cluster(pve, controller, doctor):
    pve.add_usual_vm(100)
    controller.write(proxmox=pve.settings() | {"address": "192.0.2.10/24"}, servers={"chat": {"model": "/m.gguf"}})
    assert found(controller.run("doctor", "--node", "--json").json) == {(100, "hidden-cpu")}
    assert "Which Proxmox?" in doctor("--host", "box", expect=2).err
