"""How a VM differs from its host file. What the file leaves unset stays as it is. Nothing here does I/O."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from llamawright.config.proxmox import ProxmoxSpec
from llamawright.proxmox import options
from llamawright.proxmox.node import Hardware
from llamawright.proxmox.options import Config, joined, properties, size_text

FIRST_BOOT_AGAIN = ("ipconfig0", "nameserver")  # cloud-init then makes new SSH host keys
WHILE_OFF = ("net0", *FIRST_BOOT_AGAIN)  # on a running VM these would not wait as pending


@dataclass(frozen=True)
class Target:
    spec: ProxmoxSpec
    node: Hardware
    cpu: str  # with `cluster` worked out


@dataclass(frozen=True)
class Change:
    """Each of these takes a restart."""

    setting: str
    now: str
    wanted: str
    options: dict[str, str]

    def __str__(self) -> str:
        return f"change the {self.setting} from {self.now} to {self.wanted}"


def differences(target: Target, config: Config) -> list[Change]:
    return [change for part in (_cpu, _topology, _memory, _gpus, _card, _addressing) for change in part(target, config)]


def left_to_the_user(spec: ProxmoxSpec, vmid: int, config: Config) -> Iterator[str]:
    root_only = {"affinity": spec.affinity, "hugepages": spec.hugepages}
    if unmet := {key: value for key, value in root_only.items() if value and config.get(key) != value}:
        flags = shlex.join(word for key, value in unmet.items() for word in (f"--{key}", value))
        yield (
            f"Only root can set {' and '.join(unmet)}, and no API token counts as root. "
            f"Run on the node: qm set {vmid} {flags} && qm shutdown {vmid} && qm start {vmid}"
        )
    if spec.disk_wanted and (disk := options.disk_mib(config)) and disk > spec.disk_wanted:
        yield f"Disks are never shrunk, so set `disk: {size_text(disk)}` to match VM {vmid}."
    if spec.mac and spec.mac.upper() != options.mac(config):
        yield f"A MAC address is never changed, so set `mac: {options.mac(config)}` to match VM {vmid}."
    if spec.gpus and properties(config.get("efidisk0", "")).get("pre-enrolled-keys") == "1":
        yield f"VM {vmid} has Secure Boot, so a driver built in it loads only once its key is enrolled at the console."
    if spec.gpus and spec.adopt and not (_is_q35(config) and config.get("bios") == "ovmf"):
        yield (
            "A GPU is surest to work with q35 and OVMF, but a system that was installed without them may not boot "
            f"with them. If yours can, run on the node: qm set {vmid} --machine q35 --bios ovmf "
            f"--efidisk0 {_efi_disk(options.disk_storage(config))}"
        )


def _cpu(target: Target, config: Config) -> Iterator[Change]:
    now = options.cpu(config)
    if (wanted := now | properties(target.cpu, "cputype")) != now:
        text = joined(wanted, "cputype")
        yield Change("CPU type", joined(now, "cputype"), text, {"cpu": text})


def _topology(target: Target, config: Config) -> Iterator[Change]:
    spec, node = target.spec, target.node
    had, had_sockets = options.cores(config), int(config.get("sockets", 1))
    total = spec.cores or had
    spans = node.sockets > 1 and total > node.cores // node.sockets and total % node.sockets == 0
    sockets = spec.sockets or (node.sockets if spans else had_sockets if total == had else 1)
    each = max(1, total // sockets)
    if (sockets, sockets * each) != (had_sockets, had):
        shapes = (
            f"{n} in {count} sockets" if count > 1 else str(n)
            for n, count in ((had, had_sockets), (sockets * each, sockets))
        )
        yield Change("cores", next(shapes), next(shapes), {"sockets": str(sockets), "cores": str(each)})
    numa = {"numa": "1"} if min(sockets, node.sockets) > 1 or spec.hugepages or spec.numa_bind else {}
    memory = spec.memory or options.memory(config)
    for n in range(sockets if spec.numa_bind else 0):
        share = memory // sockets + (memory % sockets if n == 0 else 0)
        numa[f"numa{n}"] = f"cpus={n * each}-{(n + 1) * each - 1},hostnodes={n},memory={share},policy=bind"
    if any(properties(config.get(key, "")) != properties(value) for key, value in numa.items()):
        now = "another layout" if config.get("numa") == "1" else "none"
        yield Change("NUMA layout", now, f"{sockets} {'bound ' * spec.numa_bind}node(s)", numa)


def _memory(target: Target, config: Config) -> Iterator[Change]:
    spec, now = target.spec, options.memory(config)
    if spec.memory and spec.memory != now:
        yield Change("memory", size_text(now), size_text(spec.memory), {"memory": str(spec.memory)})
    if not spec.balloon and config.get("balloon") != "0":
        yield Change("balloon", "on", "off", {"balloon": "0"})


def _gpus(target: Target, config: Config) -> Iterator[Change]:
    spec, after = target.spec, dict(config)
    if spec.gpus and not spec.adopt:  # cloud images boot either way, and match their network card by its MAC
        firmware = {} if _is_q35(config) else {"machine": "q35"}
        firmware |= {} if config.get("bios") == "ovmf" else {"bios": "ovmf"}
        firmware |= {} if "efidisk0" in config else {"efidisk0": _efi_disk(options.disk_storage(config))}
        if firmware:
            after |= firmware
            now = f"{config.get('machine', 'i440fx')} with {config.get('bios', 'seabios')}"
            yield Change("machine", now, "q35 with ovmf", firmware)
    attached = [properties(value).get("mapping") for key, value in config.items() if key.startswith("hostpci")]
    for name in spec.gpus:
        if name in attached:
            attached.remove(name)  # a mapping may hold several cards, and be named once for each
            continue
        slot = options.free_slot(after, "hostpci")
        after[slot] = f"mapping={name}" + ",pcie=1" * _is_q35(after)
        yield Change(f"PCI device {slot}", "none", name, {slot: after[slot]})


def _card(target: Target, config: Config) -> Iterator[Change]:
    spec, now = target.spec, properties(config.get("net0", ""))
    wanted = now | {"bridge": spec.bridge or now.get("bridge", "")}  # with its MAC, or it would get a new one
    if spec.vlan is not None:
        wanted["tag"] = str(spec.vlan)
    wanted = {key: value for key, value in wanted.items() if value and (key, value) != ("tag", "0")}
    if now and wanted != now:
        names = (f"{each.get('bridge')}" + (f" VLAN {each['tag']}" if "tag" in each else "") for each in (now, wanted))
        yield Change("network", next(names), next(names), {"net0": joined(wanted)})


def _addressing(target: Target, config: Config) -> Iterator[Change]:
    spec, now = target.spec, properties(config.get("ipconfig0", ""))
    if not options.has_cloud_init(config):
        return
    if spec.address:
        family = "6" if ":" in spec.address else ""
        wanted = now | {f"ip{family}": spec.address}
        if spec.address == "dhcp":
            wanted.pop("gw", None)
        elif spec.gateway:
            wanted[f"gw{family}"] = spec.gateway
        if wanted != now:
            yield Change("address", joined(now) or "none", joined(wanted), {"ipconfig0": joined(wanted)})
    servers = " ".join(spec.nameservers)
    if servers and servers.split() != config.get("nameserver", "").replace(",", " ").split():
        yield Change("DNS servers", config.get("nameserver", "the node's"), servers, {"nameserver": servers})


def _is_q35(config: Config) -> bool:
    return "q35" in config.get("machine", "")


def _efi_disk(storage: str) -> str:
    return f"{storage}:1,efitype=4m,pre-enrolled-keys=0"  # with Secure Boot, a driver built by DKMS would not load
