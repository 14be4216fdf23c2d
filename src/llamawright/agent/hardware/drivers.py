"""Installing a GPU's driver and toolkit from the distribution's own packages."""

import platform
from collections.abc import Iterator
from pathlib import Path

from ..errors import Failure
from ..progress import Reporter
from ..system import commands, packages
from ..system.packages import Tool
from . import container, software
from .gpu import Gpu, cards_for, driver_complaint, read_gpus

NVIDIA_DRIVER = "NVIDIA's driver"
AMD_DRIVER = "AMD's driver"
CUDA_TOOLKIT = "the CUDA toolkit"
ROCM = "ROCm"
MESA = "Mesa's Vulkan drivers"

KERNEL_MODULES = {NVIDIA_DRIVER: "nvidia", AMD_DRIVER: "amdgpu"}
# By distribution. A cloud image's kernel comes without headers, and often without graphics drivers
# and their firmware.
PACKAGES = {
    NVIDIA_DRIVER: {
        "debian": "linux-headers-amd64 nvidia-driver nvidia-smi libcuda1 firmware-misc-nonfree",
        "ubuntu": "ubuntu-drivers-common linux-headers-generic",
    },
    CUDA_TOOLKIT: dict.fromkeys(("debian", "ubuntu"), "nvidia-cuda-toolkit"),
    AMD_DRIVER: {"debian": "linux-image-amd64 firmware-amd-graphics", "ubuntu": "linux-generic"},
    ROCM: dict.fromkeys(("debian", "ubuntu"), "hipcc libhipblas-dev librocblas-dev"),
    MESA: dict.fromkeys(("debian", "ubuntu"), "mesa-vulkan-drivers"),
}
VULKAN_DRIVERS = Path("/usr/share/vulkan/icd.d")
ENABLE_NON_FREE = (
    "Add the components contrib, non-free and non-free-firmware to the host's apt sources."
)


def missing(backend: str, cards: tuple[Gpu, ...]) -> list[str]:
    """Name the drivers and toolkits that the backend needs for these cards and the host lacks."""
    if backend != "cpu" and not cards:
        raise Failure(
            f"`engine.backend` is {backend}, but the host has no GPU.",
            "On Proxmox, name one in `gpus`.",
        )
    names = list(_missing(backend, cards))
    if container.manager() and NVIDIA_DRIVER in names:
        raise Failure(
            f"NVIDIA's driver does not work in this container: {driver_complaint()}",
            container.how_to_match_nvidia(software.read_software().driver),
        )
    if container.manager() and AMD_DRIVER in names:
        raise Failure("The AMD card has no driver.", "Load amdgpu on the node: a container cannot.")
    return names


def has_mesa() -> bool:
    return any(VULKAN_DRIVERS.glob("radeon*"))


def install(names: list[str], backend: str, reporter: Reporter) -> None:
    """Install what `missing` named and load the drivers, failing if that takes a reboot."""
    distribution = platform.freedesktop_os_release().get("ID", "")
    if ROCM in names:
        _require_a_new_enough_rocm()
    _install_packages(names, distribution, reporter)
    if NVIDIA_DRIVER in names and distribution == "ubuntu":
        reporter.progress("installing the driver that Ubuntu recommends")
        installed = commands.run(["ubuntu-drivers", "install"], timeout=3600)
        installed.check(f"Cannot install {NVIDIA_DRIVER}")
    for driver, module in KERNEL_MODULES.items():
        if driver in names:
            commands.run(["modprobe", module])
    still_missing = _missing(backend, read_gpus())
    if any(name in KERNEL_MODULES for name in still_missing):
        raise Failure(
            "The GPU's driver is installed, but not loaded yet.",
            "Reboot the host, and run this again.",
        )


def _require_a_new_enough_rocm() -> None:
    offered = packages.version_on_offer("hipcc")
    if offered and software.version_in(offered) < software.FIRST_ROCM:
        needed = ".".join(map(str, software.FIRST_ROCM))
        raise Failure(
            f"This distribution has ROCm {offered}, and HIP needs {needed} or later.",
            "Set `engine.backend: vulkan`, or install ROCm from AMD's own packages.",
        )


def _install_packages(names: list[str], distribution: str, reporter: Reporter) -> None:
    if any(distribution not in PACKAGES[name] for name in names):
        raise Failure(
            f"Only on Debian and Ubuntu can llamawright install {' and '.join(names)}.",
            "Install that by hand.",
        )
    tools = []
    for name in names:
        for_apt_only = (PACKAGES[name][distribution], "", "")
        tools.append(Tool(name, present=lambda: False, packages=for_apt_only))
    try:
        packages.install(tools, allowed=True, reporter=reporter)
    except commands.CommandFailed as failure:
        if distribution == "debian" and _apt_lacks_a_package(failure.output):
            failure.fix = ENABLE_NON_FREE
        raise


def _apt_lacks_a_package(output: str) -> bool:
    # apt has one status for every error, so its words are the only sign.
    return "no installation candidate" in output or "Unable to locate" in output


def _missing(backend: str, cards: tuple[Gpu, ...]) -> Iterator[str]:
    wanted_cards = cards_for(backend, cards) if backend == "vulkan" else cards
    vendors = {card.vendor for card in wanted_cards}
    nvidia_is_driverless = "NVIDIA" in vendors and not cards_for("cuda", cards)
    amd_is_driverless = any(card.vendor == "AMD" and not card.memory for card in cards)
    if backend in ("cuda", "vulkan") and nvidia_is_driverless:
        yield NVIDIA_DRIVER
    if backend in ("hip", "vulkan") and amd_is_driverless:
        yield AMD_DRIVER
    if backend == "cuda" and not software.nvcc_programs():
        yield CUDA_TOOLKIT
    if backend == "hip" and not software.find_hipconfig():
        yield ROCM
    if backend == "vulkan" and vendors - {"NVIDIA"} and not has_mesa():
        yield MESA
