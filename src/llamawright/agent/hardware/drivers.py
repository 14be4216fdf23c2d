"""Installing a GPU's driver and toolkit from the distribution's own packages."""

import platform
from collections.abc import Iterator
from pathlib import Path

from ..errors import Failure
from ..progress import Reporter
from ..system import commands, packages
from ..system.packages import Tool
from . import software
from .gpu import Gpu, cards_for, read_gpus

NVIDIA_DRIVER = "NVIDIA's driver"
# By distribution. A cloud image's kernel comes without headers, and often without graphics drivers and their firmware.
PACKAGES = {
    NVIDIA_DRIVER: {
        "debian": "linux-headers-amd64 nvidia-driver nvidia-smi libcuda1 firmware-misc-nonfree",
        "ubuntu": "ubuntu-drivers-common linux-headers-generic",
    },
    "the CUDA toolkit": dict.fromkeys(("debian", "ubuntu"), "nvidia-cuda-toolkit"),
    "AMD's driver": {"debian": "linux-image-amd64 firmware-amd-graphics", "ubuntu": "linux-generic"},
    "ROCm": dict.fromkeys(("debian", "ubuntu"), "hipcc libhipblas-dev librocblas-dev"),
    "Mesa's Vulkan drivers": dict.fromkeys(("debian", "ubuntu"), "mesa-vulkan-drivers"),
}


def missing(backend: str, cards: tuple[Gpu, ...]) -> list[str]:
    if backend != "cpu" and not cards:
        raise Failure(f"`engine.backend` is {backend}, but the host has no GPU.", "On Proxmox, name one in `gpus`.")
    return list(_missing(backend, cards))


def install(names: list[str], backend: str, reporter: Reporter) -> None:
    distribution = platform.freedesktop_os_release().get("ID", "")
    if any(distribution not in PACKAGES[name] for name in names):
        raise Failure(
            f"Only on Debian and Ubuntu can llamawright install {' and '.join(names)}.", "Install that by hand."
        )
    tools = [Tool(name, lambda: False, (PACKAGES[name][distribution], "", "")) for name in names]
    try:
        packages.install(tools, allowed=True, reporter=reporter)
    except Failure as failure:
        if distribution == "debian" and (
            "no installation candidate" in failure.cause or "Unable to locate" in failure.cause
        ):
            failure.fix = "Add the components contrib, non-free and non-free-firmware to the host's apt sources."
        raise
    if NVIDIA_DRIVER in names and distribution == "ubuntu":
        reporter.progress("installing the driver that Ubuntu recommends")
        commands.run(["ubuntu-drivers", "install"], timeout=3600).check(f"Cannot install {NVIDIA_DRIVER}")
    for module in ("nvidia",) * (NVIDIA_DRIVER in names) + ("amdgpu",) * ("AMD's driver" in names):
        commands.run(["modprobe", module])
    if any(name.endswith("'s driver") for name in _missing(backend, read_gpus())):
        raise Failure("The GPU's driver is installed, but not loaded yet.", "Reboot the host, and run this again.")


def _missing(backend: str, cards: tuple[Gpu, ...]) -> Iterator[str]:
    vendors = {card.vendor for card in (cards_for(backend, cards) if backend == "vulkan" else cards)}
    if backend in ("cuda", "vulkan") and "NVIDIA" in vendors and not cards_for("cuda", cards):
        yield NVIDIA_DRIVER
    if backend in ("hip", "vulkan") and any(card.vendor == "AMD" and not card.memory for card in cards):
        yield "AMD's driver"
    if backend == "cuda" and not software.nvcc_programs():
        yield "the CUDA toolkit"
    if backend == "hip" and not software.find_hipconfig():
        yield "ROCm"
    if backend == "vulkan" and vendors - {"NVIDIA"} and not any(Path("/usr/share/vulkan/icd.d").glob("radeon*")):
        yield "Mesa's Vulkan drivers"
