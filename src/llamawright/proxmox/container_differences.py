"""How a container differs from its host file.

What the file leaves unset stays as it is. Nothing here does I/O.
"""

from collections.abc import Iterator

from llamawright.config.proxmox import ProxmoxSpec
from llamawright.proxmox import network, options
from llamawright.proxmox.changes import Change, Target, cpu_share
from llamawright.proxmox.options import Config, joined, properties, size_text

ADDRESSING = ("ip", "gw", "ip6", "gw6")


def differences(target: Target, config: Config) -> list[Change]:
    """The changes that bring a container with that configuration to the target."""
    spec = target.spec
    return [
        *_cores(target, config),
        *cpu_share(spec, config, spec.cores or int(config.get("cores", target.node.cores))),
        *_memory(spec, config),
        *_network_card(spec, config),
        *network.nameservers(spec, config),
    ]


def set_only_while_off(option: str, config: Config) -> bool:
    """Proxmox applies nearly every option to a running container at once, so none can wait."""
    return True


def _cores(target: Target, config: Config) -> Iterator[Change]:
    now = config.get("cores")
    wanted = str(target.spec.cores or "")
    if wanted and wanted != now:
        yield Change("cores", now or "all", wanted, {"cores": wanted}, needs_restart=False)
    # The quota is on a cgroup above the container's own, so no thread count could allow for it.
    if 0 < options.cpu_limit(config) < int(wanted or now or target.node.threads):
        limit = config["cpulimit"]
        yield Change("CPU limit (cpulimit)", limit, "none", {"cpulimit": None}, needs_restart=False)


def _memory(spec: ProxmoxSpec, config: Config) -> Iterator[Change]:
    now = options.memory(config)
    if spec.memory and spec.memory != now:
        yield Change(
            "memory",
            size_text(now),
            size_text(spec.memory),
            {"memory": str(spec.memory)},
            needs_restart=spec.memory < now,  # or the kernel would kill a server to make it so
        )


def _network_card(spec: ProxmoxSpec, config: Config) -> Iterator[Change]:
    """One option holds both the bridge and the address, so each change sets the whole of it."""
    now = properties(config.get("net0", ""))
    if not now:
        return
    wanted = network.addressed(spec, network.plugged_in(spec, now))
    to_set = {"net0": joined(wanted)}
    if network.name(wanted) != network.name(now):
        yield Change("network", network.name(now), network.name(wanted), to_set)
    if _addressing(wanted) != _addressing(now):
        yield Change("address", _addressing(now), _addressing(wanted), to_set)


def _addressing(card: Config) -> str:
    return joined({key: card[key] for key in ADDRESSING if key in card}) or "none"
