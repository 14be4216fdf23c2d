"""`init` against a cluster, and the token that it describes."""

import os
import pty
import select
import subprocess
from dataclasses import replace

import pytest

from llamawright.agent.errors import Failure
from llamawright.config.document import Document
from llamawright.config.loading import parse_host
from llamawright.proxmox.guests import Container, VirtualMachine
from tests.lab.controller import CHECKOUT
from tests.lab.pve.cluster import Node
from tests.proxmox.support import KEY, spec_for


def init(controller, pve, *flags, expect=0):
    answers = ["--proxmox", pve.settings()["api"], "--token-id", pve.cluster.access.token_id]
    return controller.run("init", *answers, *flags, expect=expect)


def from_a_bare_token(controller, pve, reporter, *flags):
    """Follows what `init` says, as root on a node would."""
    access = pve.cluster.access
    access.grants.clear()
    flags = [*flags, "--fingerprint", pve.certificate.fingerprint]
    controller.environment.pop("PROXMOX_TOKEN_SECRET", None)
    access.run_pveum(init(controller, pve, *flags, expect=2).err)
    controller.environment["PROXMOX_TOKEN_SECRET"] = pve.secret
    said = init(controller, pve, *flags).out
    access.run_pveum(said)
    assert pve.changes == [] and pve.secret not in controller.file.read_text()
    spec = replace(parse_host(Document(controller.file)).proxmox, image_url=pve.settings()["image_url"])
    kind = VirtualMachine
    if spec.is_container:
        kind, spec = Container, replace(spec, image_url=None)
    return said, spec, lambda **changes: kind("box", replace(spec, **changes), reporter)


def use_the_guest_agent(vm, machine):
    vm.config["agent"], vm.guest_agent = "1", lambda command, file: "ssh-ed25519 AAAA" if file else []
    assert machine.host_key("ssh-ed25519") == "AAAA"
    machine.address()


@pytest.mark.parametrize("version", [8, 9])
@pytest.mark.parametrize("source", [[], ["--template", 9000]])
def test_the_token_for_a_new_vm_is_enough_and_reaches_no_other(controller, pve, reporter, version, source):
    pve.add_usual_vm(50_000), pve.add_template(9000)
    pve.cluster.nodes["old"] = Node("pni ssse3 sse4_1 sse4_2 popcnt aes", memory=2**40)
    said, spec, machine = from_a_bare_token(controller, pve, reporter, "--address", "192.0.2.10/24", *source)
    assert (spec.node, spec.storage, spec.cores, spec.memory, spec.gateway) == (
        "pve",
        "local-lvm",
        8,
        32768,
        "192.0.2.1",
    )
    assert ("VM.Monitor" in said, "VM.GuestAgent.FileRead" in said) == (version == 8, version == 9)
    machine().ensure(KEY)
    use_the_guest_agent(pve.vms[100], machine())
    machine(cores=2, memory=4096, cpu="cluster", vlan=7, disk=2**20, address="dhcp").ensure(KEY, may_restart=True)
    assert pve.vms[100].config["cpu"] == "x86-64-v2-AES"
    machine().destroy()
    assert pve.cluster.access.held("/vms/50000") == set()
    assert pve.cluster.access.held("/vms/9000") <= {"VM.Audit", "VM.Clone"}


@pytest.mark.parametrize("version", [8, 9])
def test_the_token_for_an_adopted_vm_is_enough_and_cannot_delete_it(controller, pve, reporter):
    vm = pve.add_usual_vm(105)
    _, spec, machine = from_a_bare_token(controller, pve, reporter, "--adopt", 105, "--hostname", "box.lan")
    machine(cores=2, memory=4096).ensure("", may_restart=True)
    use_the_guest_agent(vm, machine())
    assert (spec.adopt, vm.config["cpu"]) == (True, "host")
    assert "VM.Allocate" not in pve.cluster.access.held("/vms/105")
    with pytest.raises(Failure, match=r"local-lvm: Datastore\.AllocateSpace") as caught:
        machine(disk=65536).ensure("")
    pve.cluster.access.run_pveum(caught.value.fix)
    assert machine(disk=65536).ensure("") == ["grow the disk to 64G"]


@pytest.mark.parametrize("version", [8, 9])
def test_the_token_for_a_new_container_is_enough_and_no_more(controller, pve, reporter):
    said, spec, machine = from_a_bare_token(controller, pve, reporter, "--kind", "container", "--address", "dhcp")
    assert (spec.kind, spec.image, spec.cores, spec.hostname) == ("container", "debian-13", None, None)
    assert not [word for word in ("Cloudinit", "HWType", "AccessNetwork", "Monitor", "GuestAgent") if word in said]
    machine().ensure(KEY)
    machine(cores=2, memory=4096, vlan=7, disk=2**20, nameservers=("192.0.2.2",)).ensure(KEY, may_restart=True)
    machine().destroy()
    assert pve.vms == {}


def test_a_container_is_adopted_as_one(controller, pve, reporter):
    container = pve.add_container(105, cpulimit="1")
    _, spec, machine = from_a_bare_token(controller, pve, reporter, "--adopt", 105)
    assert (spec.kind, spec.user, spec.hostname) == ("container", "root", None)
    machine().ensure("")
    assert "cpulimit" not in container.config


def test_the_token_for_a_clone_may_use_the_templates_bridge(controller, pve, reporter):
    pve.add_template(9000, net0="virtio=BC:24:11:AA:BB:CC,bridge=vmbr1,tag=5")
    _, _, machine = from_a_bare_token(controller, pve, reporter, "--template", 9000, "--address", "192.0.2.10/24")
    assert "start the VM" in machine().ensure(KEY)


def test_it_proposes_the_image_that_the_lab_boots_and_warns_of_a_local_resolver(controller, pve):
    controller.environment["PROXMOX_TOKEN_SECRET"] = pve.secret
    pve.cluster.nodes["pve"].dns["dns1"] = "127.0.0.1"
    assert "Set `nameservers`" in init(controller, pve, "--yes", "--address", "192.0.2.10/24").err
    assert parse_host(Document(controller.file)).proxmox.image == "debian-13"
    assert spec_for(pve).image == "ubuntu-26.04"  # for the files that do not say


def test_nothing_is_sent_to_a_certificate_that_nobody_vouched_for(controller, pve):
    controller.environment["PROXMOX_TOKEN_SECRET"] = pve.secret
    assert f"--fingerprint {pve.certificate.fingerprint}" in init(controller, pve, expect=2).err
    assert "is not the pinned one" in init(controller, pve, "--fingerprint", "ab" * 32, expect=1).err
    assert pve.requests == [] and not controller.file.exists()


def test_the_questions_in_a_terminal(controller, pve):
    pve.cluster.storages["local"].content.remove("import")
    controller.environment.pop("PROXMOX_TOKEN_SECRET", None)
    ours, theirs = pty.openpty()
    argv = [*controller.command, "init", "--host", "box", "--proxmox", pve.settings()["api"]]
    terminal = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen(argv, env=controller.environment, start_new_session=True, **terminal)
    os.close(theirs)
    conversation = [
        ("pve-ssl.pem, the same?", "y"),
        ("The API token", ""),
        ("to adopt", ""),
        ("The token's secret", pve.secret),
        ("(vm, container)", ""),
        ("Cores [8]", ""),
        ("Memory [32G]", "lots"),
        ("Memory [32G]", "16 GB"),
        ("Disk [64G]", ""),
        ("or dhcp", "192.0.2.10/24"),
        ("Gateway [192.0.2.1]", ""),
        ("Next: ", ""),
    ]
    shown, seen = "", 0
    for question, answer in conversation:
        while question not in " ".join(shown[seen:].split()):
            assert select.select([ours], [], [], 60)[0], f"It did not ask {question!r}:\n{shown}"
            shown += os.read(ours, 4096).decode()
        seen = len(shown)
        os.write(ours, f"{answer}\n".encode())
    assert process.wait(60) == 0 and pve.secret not in shown
    assert "pvesm set local --content backup,import,iso,vztmpl" in shown
    spec = parse_host(Document(controller.file)).proxmox
    assert (spec.memory, spec.token_secret.reveal("")) == (16384, pve.secret)
    assert spec.token_secret.file.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(("flags", "listen"), [([], "127.0.0.1"), (["--port", 8080], "0.0.0.0")])
def test_only_the_port_of_a_server_to_take_over_faces_the_lan_beside_the_door(controller, pve, flags, listen):
    controller.environment["PROXMOX_TOKEN_SECRET"] = pve.secret
    pve.add_usual_vm(105)
    init(controller, pve, "--yes", "--adopt", 105, "--user", "me", "--hostname", "box.lan", *flags)
    host = parse_host(Document(controller.file))
    assert (host.door.listen, host.servers["chat"].listen) == ("0.0.0.0", listen)


def test_the_broader_token_in_the_manual_can_run_init(controller, pve):
    pve.cluster.access.grants.clear()
    pve.cluster.access.run_pveum((CHECKOUT / "docs/proxmox.md").read_text())
    controller.environment["PROXMOX_TOKEN_SECRET"] = pve.secret
    init(controller, pve, "--fingerprint", pve.certificate.fingerprint, "--address", "192.0.2.10/24")
    assert parse_host(Document(controller.file)).proxmox.storage == "local-lvm"
