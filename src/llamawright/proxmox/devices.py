"""The lines with which root shares a node's devices with a container. Nothing here does I/O."""

import re
from collections.abc import Collection

from llamawright.proxmox import options
from llamawright.proxmox.options import Config, properties


def commands_to_share(vmid: int, config: Config, paths: Collection[str], group: int) -> list[str]:
    """`group` is the one inside the container that is to own the devices."""
    slots = {
        properties(value, "path").get("path"): key
        for key, value in config.items()
        if re.fullmatch(r"dev\d+", key)
    }
    after = dict(config)
    flags = []
    for path in paths:
        slot = slots.get(path) or options.free_slot(after, "dev")
        after[slot] = f"{path},gid={group},mode=0660"
        flags.append(f"--{slot} {after[slot]}")
    lines = [f"pct set {vmid} {' '.join(flags)} && pct reboot {vmid}"]
    if any("nvidia" in path for path in paths):
        lines.insert(0, "nvidia-modprobe -u -c 0  # makes the device files; needed at every boot")
    return lines
