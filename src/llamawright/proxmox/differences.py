"""How a VM differs from its host file.

What the file leaves unset stays as it is. Nothing here does I/O.
"""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from llamawright.agent.errors import Failure
from llamawright.config.proxmox import ProxmoxSpec
from llamawright.proxmox import network, options
from llamawright.proxmox.changes import Change, Target, changed_by, cpu_share
from llamawright.proxmox.kinds import kind_of
from llamawright.proxmox.options import Config, joined, properties, size_text

FIRST_BOOT_AGAIN = ("ipconfig0", "nameserver")  # cloud-init then makes new SSH host keys
WHILE_OFF = ("net0", *FIRST_BOOT_AGAIN)  # on a running VM these would not wait as pending
HOT_PLUGGED_WITH = {"memory": "memory", "vcpus": "cpu"}  # nor these, with that word in `hotplug`


def differences(target: Target, config: Config) -> list[Change]:
    """The changes that bring a VM with that configuration to the target."""
    spec = target.spec
    return [
        *_cpu(target, config),
        *_cores(target, config),
        *_throttles(target, config),
        *cpu_share(spec, config, _topology_wanted(target, config).cores),
        *_numa(target, config),
        *_memory(spec, config),
        *_firmware(spec, config),
        *_gpus(spec, config),
        *_network_card(spec, config),
        *_address(spec, config),
        *(network.nameservers(spec, config) if options.has_cloud_init(config) else ()),
    ]


def set_only_while_off(option: str, config: Config) -> bool:
    hot_plugged = config.get("hotplug", "").split(",")
    return option in WHILE_OFF or HOT_PLUGGED_WITH.get(option) in hot_plugged


def left_to_the_user(spec: ProxmoxSpec, vmid: int, config: Config) -> Iterator[Failure]:
    """Each thing that the host file asks for, and that we cannot or will not do."""
    root_only = {"affinity": spec.affinity, "hugepages": spec.hugepages}
    unmet = {key: value for key, value in root_only.items() if value and config.get(key) != value}
    if unmet:
        flags = " ".join(f"--{key} {shlex.quote(value)}" for key, value in unmet.items())
        yield Failure(
            f"Only root can set {' and '.join(unmet)}, and no API token counts as root.",
            f"Run `qm set {vmid} {flags} && qm shutdown {vmid} && qm start {vmid}` on the node.",
        )
    disk = options.disk_mib(config)
    to_match = f"to match {kind_of(spec).noun} {vmid}."
    if spec.disk and disk and disk >= spec.disk + options.GIB:  # storages round sizes up
        yield Failure("Disks are never shrunk.", f"Set `disk: {size_text(disk)}` {to_match}")
    mac = options.mac(config)
    if spec.mac and spec.mac.upper() != mac:
        yield Failure("A MAC address is never changed.", f"Set `mac: {mac}` {to_match}")
    if spec.nameservers and not (spec.is_container or options.has_cloud_init(config)):
        cause = f"VM {vmid} has no cloud-init drive, so Proxmox cannot give it DNS servers."
        yield Failure(cause, "Set them in the guest, and remove `nameservers`.")


def obstacles_to_a_gpu(spec: ProxmoxSpec, vmid: int, config: Config) -> Iterator[str]:
    if properties(config.get("efidisk0", "")).get("pre-enrolled-keys") == "1":
        yield (
            f"VM {vmid} has Secure Boot, so a driver built in it loads only once its key is "
            "enrolled at the console."
        )
    if spec.adopt and not (_is_q35(config) and _is_ovmf(config)):
        yield (
            "A GPU is surest to work with q35 and OVMF, but a system that was installed without "
            "them may not boot with them. If yours can, run on the node: "
            f"qm set {vmid} --machine q35 --bios ovmf --efidisk0 {_efi_disk(config)}"
        )


def _cpu(target: Target, config: Config) -> Iterator[Change]:
    now = options.cpu(config)
    wanted = now | properties(target.cpu, "cputype")
    if wanted != now:
        text = joined(wanted, "cputype")
        yield Change("CPU type", joined(now, "cputype"), text, {"cpu": text})


@dataclass(frozen=True)
class _Topology:
    sockets: int
    cores_per_socket: int

    @property
    def cores(self) -> int:
        return self.sockets * self.cores_per_socket

    def __str__(self) -> str:
        return f"{self.cores} in {self.sockets} sockets" if self.sockets > 1 else str(self.cores)


def _topology_now(config: Config) -> _Topology:
    return _Topology(options.sockets(config), options.cores_per_socket(config))


def _topology_wanted(target: Target, config: Config) -> _Topology:
    node = target.node
    total = target.spec.cores or options.cores(config)
    outgrows_a_socket = node.sockets > 1 and total > node.cores // node.sockets
    if target.spec.sockets:
        sockets = target.spec.sockets
    elif outgrows_a_socket and total % node.sockets == 0:
        sockets = node.sockets
    elif total == options.cores(config):
        sockets = options.sockets(config)
    else:
        sockets = 1
    return _Topology(sockets, cores_per_socket=max(1, total // sockets))


def _cores(target: Target, config: Config) -> Iterator[Change]:
    now = _topology_now(config)
    wanted = _topology_wanted(target, config)
    if wanted != now:
        to_set = {"sockets": str(wanted.sockets), "cores": str(wanted.cores_per_socket)}
        yield Change("cores", str(now), str(wanted), to_set)


def _throttles(target: Target, config: Config) -> Iterator[Change]:
    """Remove what keeps the VM from using all its cores."""
    cores = _topology_wanted(target, config).cores
    if int(config.get("vcpus", cores)) != cores:
        yield Change("plugged-in cores (vcpus)", config["vcpus"], "all", {"vcpus": None})
    if 0 < options.cpu_limit(config) < cores:
        yield Change("CPU limit (cpulimit)", config["cpulimit"], "none", {"cpulimit": None})


def _numa(target: Target, config: Config) -> Iterator[Change]:
    spec = target.spec
    topology = _topology_wanted(target, config)
    spans_sockets = topology.sockets > 1 and target.node.sockets > 1
    if not (spans_sockets or spec.hugepages or spec.numa_bind):
        return
    to_set = {"numa": "1"}
    if spec.numa_bind:
        to_set |= _numa_bindings(topology, spec.memory or options.memory(config))
    if any(properties(config.get(key, "")) != properties(value) for key, value in to_set.items()):
        now = "another layout" if config.get("numa") == "1" else "none"
        nodes = "bound node(s)" if spec.numa_bind else "node(s)"
        yield Change("NUMA layout", now, f"{topology.sockets} {nodes}", to_set)


def _numa_bindings(topology: _Topology, memory: int) -> dict[str, str]:
    """Bind each socket, with its share of the memory, to the node's NUMA node of that number."""
    share, remainder = divmod(memory, topology.sockets)
    bindings = {}
    for socket in range(topology.sockets):
        first_cpu = socket * topology.cores_per_socket
        last_cpu = first_cpu + topology.cores_per_socket - 1
        size = share + remainder if socket == 0 else share
        binding = f"cpus={first_cpu}-{last_cpu},hostnodes={socket},memory={size},policy=bind"
        bindings[f"numa{socket}"] = binding
    return bindings


def _memory(spec: ProxmoxSpec, config: Config) -> Iterator[Change]:
    now = options.memory(config)
    if spec.memory and spec.memory != now:
        yield Change("memory", size_text(now), size_text(spec.memory), {"memory": str(spec.memory)})
    if not spec.balloon and config.get("balloon") != "0":
        yield Change("balloon", "on", "off", {"balloon": "0"})


def _firmware(spec: ProxmoxSpec, config: Config) -> Iterator[Change]:
    """Move a VM of ours to q35 and OVMF if it has a GPU.

    Cloud images boot either way, and match their network card by its MAC. An adopted VM may not.
    """
    if not spec.gpus or spec.adopt:
        return
    to_set = {}
    if not _is_q35(config):
        to_set["machine"] = "q35"
    if not _is_ovmf(config):
        to_set["bios"] = "ovmf"
    if "efidisk0" not in config:
        to_set["efidisk0"] = _efi_disk(config)
    if to_set:
        now = f"{config.get('machine', 'i440fx')} with {config.get('bios', 'seabios')}"
        yield Change("machine", now, "q35 with ovmf", to_set)


def _gpus(spec: ProxmoxSpec, config: Config) -> Iterator[Change]:
    after = changed_by(_firmware(spec, config), config)
    devices = [value for key, value in config.items() if key.startswith("hostpci")]
    attached = [properties(device).get("mapping") for device in devices]
    for name in spec.gpus:
        if name in attached:
            attached.remove(name)  # a mapping may hold several cards, and be named once for each
            continue
        slot = options.free_slot(after, "hostpci")
        after[slot] = f"mapping={name},pcie=1" if _is_q35(after) else f"mapping={name}"
        yield Change(f"PCI device {slot}", "none", name, {slot: after[slot]})


def _network_card(spec: ProxmoxSpec, config: Config) -> Iterator[Change]:
    now = properties(config.get("net0", ""))
    if not now:
        return
    wanted = network.plugged_in(spec, now)
    if wanted != now:
        yield Change("network", network.name(now), network.name(wanted), {"net0": joined(wanted)})


def _address(spec: ProxmoxSpec, config: Config) -> Iterator[Change]:
    now = properties(config.get("ipconfig0", ""))
    wanted = network.addressed(spec, now)
    if wanted != now and options.has_cloud_init(config):
        text = joined(wanted)
        yield Change("address", joined(now) or "none", text, {"ipconfig0": text})


def _is_q35(config: Config) -> bool:
    return "q35" in config.get("machine", "")


def _is_ovmf(config: Config) -> bool:
    return config.get("bios") == "ovmf"


def _efi_disk(config: Config) -> str:
    """A new EFI disk beside the system disk, with Secure Boot off so that DKMS drivers load."""
    disk = f"{options.disk_storage(config)}:1,efitype=4m,pre-enrolled-keys=0"
    # On file storage it would be raw, and one raw disk ends the VM's snapshots.
    return f"{disk},format=qcow2" if options.disk_is_qcow2(config) else disk
