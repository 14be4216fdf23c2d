"""Several nodes, and templates."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from llamawright.agent.errors import BadInput, Failure
from llamawright.proxmox import proposal
from llamawright.proxmox.client import Client
from tests.lab.pve.cluster import Node
from tests.lab.pve.simulator import ZEN_3_FLAGS
from tests.proxmox.support import KEY, spec_for

AVX_512 = f"{ZEN_3_FLAGS} avx512f avx512bw avx512cd avx512dq avx512vl avx512_vnni"
WESTMERE = "pni ssse3 sse4_1 sse4_2 popcnt aes"


@pytest.mark.parametrize(
    ("other", "chosen"),
    [
        (Node(AVX_512, used_memory=200 * 2**30), "other"),
        (Node(AVX_512, used_memory=252 * 2**30), "pve"),
        (Node(AVX_512, bridges=("vmbr1",)), "pve"),
        (Node(AVX_512, online=False), "pve"),
        (Node(WESTMERE, memory=2**40), "pve"),
        (Node(ZEN_3_FLAGS, memory=2**40), "other"),
    ],
)
def test_auto_picks_by_instruction_set_and_free_memory(pve, machine, other, chosen):
    pve.cluster.nodes["other"] = other
    machine(node="auto").ensure(KEY)
    assert pve.vms[100].node == chosen and machine(node="auto").pending() == []


def test_auto_follows_the_gpu_and_says_why_no_node_will_do(pve, machine):
    pve.cluster.nodes["old"], pve.cluster.mappings["rtx"] = Node(WESTMERE, threads=4, cores=4), ["old"]
    with pytest.raises(BadInput, match=r"old has 4 threads.\n.*rtx does not work on pve"):
        machine(node="auto", gpus=("rtx",), cores=8).plan()
    machine(node="auto", gpus=("rtx",)).ensure(KEY)
    assert pve.vms[100].node == "old"


@pytest.mark.parametrize(
    ("other", "cpu_type", "cost"),
    [
        (AVX_512, "host", "costs no instruction"),
        (ZEN_3_FLAGS, "x86-64-v3", "hides AVX-512, AVX512-VNNI"),
        (WESTMERE, "x86-64-v2-AES", "no ik_llama.cpp"),
    ],
)
def test_the_type_that_every_node_shares_and_its_cost(pve, machine, reporter, other, cpu_type, cost):
    pve.cluster.nodes |= {"pve": Node(AVX_512), "other": Node(other)}
    machine(cpu="cluster").ensure(KEY)
    assert pve.vms[100].config["cpu"] == cpu_type and cost in reporter.notes[0]
    pve.cluster.nodes["other"].online = False  # which must not make `host` look safe
    assert machine(cpu="cluster").pending() == []


@pytest.mark.parametrize("version", [8])
def test_an_older_release_clones_a_template(pve, machine):
    pve.cluster.release = "8.1.4"
    pve.add_template(9000)
    template = dict(pve.vms[9000].config)
    assert machine(template=9000).pending() == machine(template=9000).ensure(KEY)
    vm = pve.vms[100]
    assert (vm.config["cpu"], vm.user, vm.ssh_keys, vm.address) == ("host", "llama", [KEY], "192.0.2.10/24")
    assert vm.running and "size=64G" in vm.config["scsi0"] and vm.mac != pve.vms[9000].mac
    assert machine(template=9000).pending() == []
    machine(template=9000).destroy()
    assert {vmid: each.config for vmid, each in pve.vms.items()} == {9000: template}


def test_a_template_reaches_another_node_only_on_shared_storage(pve, machine):
    pve.cluster.nodes["other"] = Node(AVX_512)
    pve.add_template(9000)
    with pytest.raises(BadInput, match="only pve has"):
        machine(template=9000, node="other").plan()
    pve.cluster.storages["local-lvm"].shared = True
    machine(template=9000, node="auto").ensure(KEY)
    assert pve.vms[100].node == "other"


def test_vms_that_are_asked_for_together_share_one_download(pve, machine):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda number: machine(f"vm{number}", address=f"192.0.2.{number}/24").ensure(KEY), range(10, 16)))
    assert len(pve.vms) == 6 and all(vm.running for vm in pve.vms.values())
    assert sum(request.path.endswith("download-url") for request in pve.changes) == 1


def test_a_node_of_unknown_status_is_asked_itself(pve, machine, reporter):
    pve.cluster.nodes["pve"].runs_pvestatd = False
    pve.cluster.nodes["dead"] = Node(AVX_512, online=False, has_joined=False)
    assert [each.name for each in proposal.nodes(Client(spec_for(pve)))] == ["pve"]
    machine(node="auto", cpu="cluster").ensure(KEY)
    assert pve.vms[100].node == "pve" and "of dead, which is down" in reporter.warnings[0]
    assert machine(node="auto").pending() == []


def test_with_no_node_up_that_is_the_failure(pve, machine):
    pve.cluster.nodes["pve"].online = False
    for attempt in (machine(node="auto").plan, lambda: proposal.nodes(Client(spec_for(pve)))):
        with pytest.raises(Failure, match="None of the nodes of Proxmox answers: pve"):
            attempt()


def test_a_node_that_cannot_be_reached_is_named_and_the_api_is_not_blamed(pve, machine):
    pve.cluster.nodes["second"] = Node(AVX_512, online=False)
    pve.add_usual_vm(105, node="second")
    with pytest.raises(Failure, match="answers, but its node second does not: No route to host") as caught:
        machine(vmid=105, adopt=True).plan()
    assert "`api`" not in caught.value.fix
