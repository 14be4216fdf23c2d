"""Choices that take the whole cluster into account: the node for a new VM, and a CPU type that can migrate."""

from collections.abc import Iterable

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.progress import Reporter
from llamawright.config.proxmox import ANY_NODE, CLUSTER_CPU, USUAL_MEMORY, ProxmoxSpec
from llamawright.proxmox import node, options, processors
from llamawright.proxmox.client import Client
from llamawright.proxmox.inventory import Vm
from llamawright.proxmox.node import Hardware


def candidates(client: Client, spec: ProxmoxSpec) -> list[str]:
    return [spec.node] if spec.node != ANY_NODE else [name for name, up in node.names(client).items() if up]


def best(nodes: Iterable[Hardware], memory: int) -> Hardware:
    """Room for the VM comes first, then the instruction set, then the most room."""
    return max(nodes, key=lambda each: (each.free_memory >= memory, processors.rank(each.cpu), each.free_memory))


def choose(client: Client, spec: ProxmoxSpec, template: Vm | None, reporter: Reporter) -> Hardware:
    suitable, faults = [], []
    for name in candidates(client, spec):
        try:
            node.check_new_vm(client, spec, found := node.hardware(client, name))
            _check_reaches(client, name, template)
            suitable.append(found)
        except Failure as failure:
            if spec.node != ANY_NODE:
                raise
            faults.append(failure)
    if not suitable:
        raise BadInput("\n  ".join(["No node can take the VM:", *(each.cause for each in faults)]), faults[0].fix)
    chosen = best(suitable, memory := spec.memory or USUAL_MEMORY)
    if chosen.free_memory < memory:
        free = options.size_text(chosen.free_memory // 1024 * 1024)
        reporter.warn(
            f"{chosen.name} has about {free} of memory free, and the VM asks for {options.size_text(memory)}."
        )
    return chosen


def cpu_type(client: Client, spec: ProxmoxSpec, here: Hardware, vm: Vm | None, reporter: Reporter) -> str:
    if spec.cpu != CLUSTER_CPU:
        return spec.cpu
    nodes = node.names(client)
    if down := [name for name, up in nodes.items() if not up]:
        reporter.warn(f"The CPU type cannot take account of {', '.join(down)}, which is down.")
        if vm:
            return options.cpu(vm.config)["cputype"]
    shared = processors.shared_type([node.hardware(client, name).cpu for name, up in nodes.items() if up])
    reporter.note(f"every node can run the CPU type {shared}; on {here.name} it {processors.cost_of(shared, here.cpu)}")
    return shared


def _check_reaches(client: Client, name: str, template: Vm | None) -> None:
    if template and template.node != name:
        storage = node.storages(client, template.node).get(options.disk_storage(template.config))
        if storage and not storage.shared:
            raise BadInput(
                f"The template {template.vmid} is on storage that only {template.node} has.",
                f"Set `node: {template.node}`, or move the template to shared storage.",
            )
