"""What slows each guest that a token can see, found through the API alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from llamawright.agent.doctor.findings import Diagnosis, Finding, Severity
from llamawright.agent.errors import Failure
from llamawright.config.proxmox import ProxmoxSpec
from llamawright.proxmox import inventory, node, options, privileges, processors
from llamawright.proxmox.changes import usual_cpu_units
from llamawright.proxmox.client import Client
from llamawright.proxmox.inventory import Guest, Vm
from llamawright.proxmox.kinds import VM
from llamawright.proxmox.node import Hardware
from llamawright.proxmox.options import size_text


def findings(guest: Vm, node: Hardware, on_that_node: Sequence[Vm]) -> list[Finding]:
    found = [*_cpu_limit(guest, node), *_overcommitted(guest, node, on_that_node)]
    if guest.kind is VM:
        for check in (_cpu_type, _unplugged_cores, _balloon, _numa, _shared_cores):
            found += check(guest, node)
    return [replace(finding, server=guest.title) for finding in found]


def _threads_of(guest: Vm, node: Hardware) -> int:
    """How many of the node's threads the guest can keep busy."""
    if guest.kind is VM:
        return int(guest.config.get("vcpus", options.cores(guest.config)))
    return int(guest.config.get("cores", node.threads))


def _set(guest: Vm, flags: str) -> str:
    return f"{guest.kind.tool} set {guest.vmid} {flags}"


def _set_and_restart(guest: Vm, flags: str) -> str:
    return f"{_set(guest, flags)} && qm shutdown {guest.vmid} && qm start {guest.vmid}"


def _cpu_type(guest: Vm, node: Hardware) -> Iterator[Finding]:
    hidden = processors.hidden_by(guest.cpu_type, node.cpu)
    evidence = f"Its type is {guest.cpu_type}, and {node.name} has a {node.cpu.model}."
    fix = _set_and_restart(guest, "--cpu host")
    if hidden:
        severity: Severity = "high" if "AVX2" in hidden else "medium"
        cause = f"Its CPU type {processors.cost_of(guest.cpu_type, node.cpu)}."
        yield Finding("hidden-cpu", severity, cause, evidence, fix)
    elif guest.cpu_type not in ("host", "max", *processors.FLAGS_BY_TYPE):
        cause = "Its CPU type may hide newer instructions."
        yield Finding("hidden-cpu", "low", cause, evidence, fix)


def _unplugged_cores(guest: Vm, node: Hardware) -> Iterator[Finding]:
    cores = options.cores(guest.config)
    plugged_in = _threads_of(guest, node)
    if plugged_in < cores:
        cause = "Only some of its cores are plugged in."
        evidence = f"vcpus is {plugged_in}, of {cores} cores."
        yield Finding("vcpus", "high", cause, evidence, _set_and_restart(guest, "--delete vcpus"))


def _cpu_limit(guest: Vm, node: Hardware) -> Iterator[Finding]:
    threads = _threads_of(guest, node)
    if 0 < options.cpu_limit(guest.config) < threads:
        cause = "It has less CPU time than cores, and cannot tell: its threads stall together."
        evidence = f"cpulimit is {guest.config['cpulimit']}, for {threads} cores."
        yield Finding("cpulimit", "high", cause, evidence, _set(guest, "--delete cpulimit"))


def _balloon(guest: Vm, node: Hardware) -> Iterator[Finding]:
    memory = options.memory(guest.config)
    least = int(guest.config.get("balloon", memory))
    if 0 < least < memory:
        cause = "Its node may take memory back, and the model is what goes first."
        evidence = f"balloon is {size_text(least)}, of {size_text(memory)}."
        fix = _set_and_restart(guest, "--balloon 0")
        yield Finding("balloon", "medium", cause, evidence, fix)


def _numa(guest: Vm, node: Hardware) -> Iterator[Finding]:
    cores = options.cores(guest.config)
    in_a_socket = node.cores // node.sockets
    mirrors_the_node = guest.config.get("numa") == "1" and options.sockets(guest.config) > 1
    if node.sockets > 1 and cores > in_a_socket and not mirrors_the_node:
        cause = "It spans its node's sockets without knowing, so much of its memory is far away."
        evidence = (
            f"It has {cores} cores, and each of the {node.sockets} sockets has {in_a_socket}."
        )
        layout = f"--numa 1 --sockets {node.sockets} --cores {cores // node.sockets}"
        yield Finding("numa", "medium", cause, evidence, _set_and_restart(guest, layout))


def _shared_cores(guest: Vm, node: Hardware) -> Iterator[Finding]:
    threads = _threads_of(guest, node)
    if threads > node.cores:
        cause = "It takes hyperthreads for cores, and so runs more threads than is fastest."
        evidence = f"It has {threads} cores, and {node.name} has {node.cores} physical ones."
        fewer = f"--cores {node.cores // options.sockets(guest.config)}"
        yield Finding("hyperthreads", "low", cause, evidence, _set_and_restart(guest, fewer))


def _overcommitted(guest: Vm, node: Hardware, on_that_node: Sequence[Vm]) -> Iterator[Finding]:
    # A container with no number of cores says nothing of how many it uses.
    others = [each for each in on_that_node if each.running and each != guest]
    counted = [each for each in others if each.kind is VM or "cores" in each.config]
    theirs = sum(_threads_of(each, node) for each in counted)
    ours = min(_threads_of(guest, node), node.cores)
    if guest.running and ours + theirs > node.threads:
        cause = "Its node's cores are overcommitted, and a thread that waits holds up the others."
        evidence = (
            f"It uses {ours} of the {node.threads} threads of {node.name}, "
            f"and {len(counted)} other running guest(s) may use {theirs}."
        )
        fix = "Give them fewer cores."
        units = usual_cpu_units(ours)
        if int(guest.config.get("cpuunits", 0)) < units:
            fix += f" Or let it go first: {_set(guest, f'--cpuunits {units}')}"
        yield Finding("overcommitted", "low", cause, evidence, fix)


def diagnose(spec: ProxmoxSpec) -> Diagnosis:
    client = Client(spec)
    guests = sorted(inventory.listed(client), key=lambda guest: guest.vmid)
    if not guests:
        privileges.require(client, spec.token_id, privileges.to_examine())
        raise Failure(f"Proxmox at {spec.api} has no VM and no container.")
    diagnosis = Diagnosis()
    for name in sorted({guest.node for guest in guests}):
        try:
            _examine(client, name, [guest for guest in guests if guest.node == name], diagnosis)
        except Failure as failure:
            diagnosis.unchecked.append(f"The guests on {name}: {failure}")
    if not diagnosis.servers:
        privileges.require(client, spec.token_id, privileges.to_examine())
        raise Failure("\n  ".join(["No guest could be examined.", *diagnosis.unchecked]))
    if not privileges.holds(client, "/vms", "VM.Audit"):
        lack = "Other guests, and their cores: that takes VM.Audit on /vms. As root on a node, run:"
        grants = privileges.commands_to_grant(spec.token_id, privileges.to_examine())
        diagnosis.unchecked.append("\n  ".join([lack, *grants]))
    diagnosis.sort()
    return diagnosis


def _examine(client: Client, name: str, listed: list[Guest], diagnosis: Diagnosis) -> None:
    hardware = node.hardware(client, name)
    read = [inventory.read(client, name, guest.vmid, guest.kind) for guest in listed]
    guests = [guest for guest in read if not options.is_template(guest.config)]
    for guest in guests:
        diagnosis.servers.append(guest.title)
        diagnosis.findings += findings(guest, hardware, guests)
