"""What is different inside a container, where the kernel and its drivers are the node's."""

from pathlib import Path

from ..system.files import read_text


def manager(system: Path = Path("/")) -> str:
    """Name what runs this container, such as `lxc`, or nothing if it is none that systemd knows."""
    return read_text(system / "run/systemd/container").strip()


def is_lxc(system: Path = Path("/")) -> bool:
    return manager(system) == "lxc"


def how_to_match_nvidia(loaded_driver: str) -> str:
    """Say how a container follows its node's driver. `loaded_driver` is as in `Software`."""
    name, _, version = loaded_driver.partition(" ")
    if name != "nvidia":
        return "Install NVIDIA's driver on the node: a container cannot load one."
    return (
        f"The node runs NVIDIA's driver {version}, and a container needs the libraries of exactly "
        f"that version. Run in it: sh NVIDIA-Linux-x86_64-{version}.run --no-kernel-modules"
    )
