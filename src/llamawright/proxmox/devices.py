"""The node's devices that a container has, and root's lines for them. Nothing here does I/O."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from llamawright.proxmox import options
from llamawright.proxmox.inventory import Vm
from llamawright.proxmox.options import Config, properties
from llamawright.proxmox.refusals import Reason, Refused

MAKE_NVIDIAS_FILES = "nvidia-modprobe -u -c 0  # makes the device files; needed at every boot"


def slots(config: Config) -> dict[str, str]:
    """The option that shares each device, by the device's path."""
    return {
        properties(value, "path").get("path", ""): key
        for key, value in sorted(config.items())
        if re.fullmatch(r"dev\d+", key)
    }


def commands_to_share(vmid: int, config: Config, paths: Collection[str], group: int) -> list[str]:
    """`group` is the one inside the container that is to own the devices."""
    after = dict(config)
    flags = []
    for path in paths:
        slot = slots(config).get(path) or options.free_slot(after, "dev")
        after[slot] = f"{path},gid={group},mode=0660"
        flags.append(f"--{slot} {after[slot]}")
    lines = [f"pct set {vmid} {' '.join(flags)} && pct reboot {vmid}"]
    if any("nvidia" in path for path in paths):
        lines.insert(0, MAKE_NVIDIAS_FILES)
    return lines


@contextmanager
def with_roots_remedies(container: Vm, running: bool) -> Iterator[None]:
    """If Proxmox refuses because a shared device is gone, say what root can do about it."""
    try:
        yield
    except Refused as refusal:
        named = [path for path in slots(container.config) if path in refusal.cause.split()]
        if named and refusal.because(Reason.NO_SUCH_DEVICE):
            refusal.fix = _remedies(container, named[0], running)
        raise


def _remedies(container: Vm, path: str, running: bool) -> str:
    shared = slots(container.config)
    is_nvidias = "nvidia" in path
    # Proxmox names only the first that is gone, and NVIDIA's files come and go together.
    gone = [each for each in shared if "nvidia" in each] if is_nvidias else [path]
    removal = f"pct set {container.vmid} --delete {','.join(shared[each] for each in gone)}"
    if running:  # a device cannot be taken from a running container
        removal = f"pct shutdown {container.vmid} && {removal}"
    restore = (
        f"The container cannot start without {path}. "
        f"As root on {container.node}, bring that device back, and then run this again"
    )
    lines = [f"{restore}:", MAKE_NVIDIAS_FILES] if is_nvidias else [f"{restore}."]
    do_without = "To do without it, remove it from `gpus` if it is there, and run on that node:"
    return "\n  ".join([*lines, do_without, removal])
