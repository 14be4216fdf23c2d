"""Shell commands that show a guest other facts than the true ones, until it reboots."""


def pretend(path: str, edit: str) -> str:
    """A kernel file, as a sed script changes it."""
    return f"f=$(mktemp -p /run); sed '{edit}' {path} > $f; chmod 644 $f; mount --bind $f {path}"


def driver(version: int | str) -> str:
    """A loaded NVIDIA driver."""
    mount = (
        "mountpoint -q /sys/module || { mount -o remount,rw /sys; mkdir -p /sys/module; mount -t tmpfs x /sys/module; }"
    )
    return f"{mount}; mkdir -p /sys/module/nvidia; echo {version} > /sys/module/nvidia/version"
