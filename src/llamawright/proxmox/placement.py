"""Choices over the whole cluster: the node for a new VM, and a CPU type that can migrate."""

from collections.abc import Iterable

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.progress import Reporter
from llamawright.config.proxmox import ANY_NODE, CLUSTER_CPU, USUAL_MEMORY, ProxmoxSpec
from llamawright.proxmox import node, options, processors
from llamawright.proxmox.client import Client
from llamawright.proxmox.inventory import Vm
from llamawright.proxmox.kinds import kind_of
from llamawright.proxmox.node import Hardware


def candidates(client: Client, spec: ProxmoxSpec) -> list[str]:
    """The nodes that a new VM may go to."""
    if spec.node != ANY_NODE:
        return [spec.node]
    up, _ = node.up_and_down(client)
    return up


def best(nodes: Iterable[Hardware], memory: int) -> Hardware:
    """Pick a node: room for the VM comes first, then the instruction set, then the most room."""

    def merit(candidate: Hardware) -> tuple[bool, int, int]:
        has_room = candidate.free_memory >= memory
        return has_room, processors.rank(candidate.cpu), candidate.free_memory

    return max(nodes, key=merit)


def choose(client: Client, spec: ProxmoxSpec, template: Vm | None) -> Hardware:
    """The node for a new VM."""
    return best(_suitable_nodes(client, spec, template), spec.memory or USUAL_MEMORY)


def shortage(spec: ProxmoxSpec, here: Hardware) -> str | None:
    """Say so if the node is short of free memory for a new VM."""
    memory = spec.memory or USUAL_MEMORY
    if here.free_memory >= memory or spec.is_container:  # whose memory is only a limit
        return None
    free = options.size_text(options.round_down_to_gib(here.free_memory))
    return (
        f"{here.name} has about {free} of memory free, and the VM asks for "
        f"{options.size_text(memory)}. A node that runs out kills a guest."
    )


def cpu_type(
    client: Client, spec: ProxmoxSpec, here: Hardware, vm: Vm | None, reporter: Reporter
) -> str:
    """The host file's CPU type, with `cluster` worked out.

    While a node is down, an existing VM keeps the type that it has.
    """
    if spec.cpu != CLUSTER_CPU:
        return spec.cpu
    up, down = node.up_and_down(client)
    if down:
        reporter.warn(f"The CPU type cannot take account of {', '.join(down)}, which is down.")
        if vm:
            return options.cpu(vm.config)["cputype"]
    cpus = [node.hardware(client, name).cpu for name in up]
    shared = processors.shared_type(cpus)
    cost = processors.cost_of(shared, here.cpu)
    reporter.note(f"every node can run the CPU type {shared}; on {here.name} it {cost}")
    return shared


def _suitable_nodes(client: Client, spec: ProxmoxSpec, template: Vm | None) -> list[Hardware]:
    """The candidates that can take the VM. If none can, fail with the reason for each."""
    suitable = []
    failures = []
    for name in candidates(client, spec):
        try:
            hardware = node.hardware(client, name)
            node.check_new_vm(client, spec, hardware)
            _check_can_clone_to(client, spec, name, template)
            suitable.append(hardware)
        except Failure as failure:
            if spec.node != ANY_NODE:
                raise
            failures.append(failure)
    if not suitable:
        causes = [failure.cause for failure in failures]
        heading = f"No node can take the {kind_of(spec).noun}:"
        raise BadInput("\n  ".join([heading, *causes]), failures[0].fix)
    return suitable


def _check_can_clone_to(client: Client, spec: ProxmoxSpec, name: str, template: Vm | None) -> None:
    """Refuse another node than the template's, unless both can reach the old disk and the new."""
    if not template or template.node == name:
        return
    storages = node.storages(client, template.node)
    storage = storages.get(options.disk_storage(template.config))
    if storage and not storage.shared:
        raise BadInput(
            f"The template {template.vmid} is on storage that only {template.node} has.",
            f"Set `node: {template.node}`, or move the template to shared storage.",
        )
    if not node.storages(client, name)[spec.storage].shared:
        raise BadInput(
            f"Proxmox clones from {template.node} to {name} only onto shared storage, "
            f"which {spec.storage} is not.",
            f"Set `node: {template.node}`, or name a shared `storage`.",
        )
