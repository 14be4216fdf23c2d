"""Installing a GPU's driver and toolkit from the distribution's own packages."""

import platform
import re
from collections.abc import Iterator
from pathlib import Path

from ..errors import Failure
from ..progress import Reporter
from ..system import commands, packages
from ..system.files import last_lines, read_text, replace_file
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
UNSIGNED = re.compile("Key was rejected by service|Required key not available")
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


def install(names: list[str], backend: str, reporter: Reporter, mark: Path, boot: str) -> None:
    """Install what `missing` named and load the drivers, failing if they do not load.

    The file `mark` then keeps the boot in which that first happened.
    """
    distribution = platform.freedesktop_os_release().get("ID", "")
    if ROCM in names:
        _require_a_new_enough_rocm()
    _install_packages(names, distribution, reporter)
    if NVIDIA_DRIVER in names and distribution == "ubuntu":
        reporter.progress("installing the driver that Ubuntu recommends")
        installed = packages.run_as_root(["ubuntu-drivers", "install"])
        installed.check(f"Cannot install {NVIDIA_DRIVER}")
    complaints = {
        driver: packages.run_as_root(["modprobe", module]).output
        for driver, module in KERNEL_MODULES.items()
        if driver in names
    }
    for driver in _missing(backend, read_gpus()):
        if driver in KERNEL_MODULES:
            if not mark.exists():
                replace_file(mark, boot)
            has_rebooted = read_text(mark) != boot
            raise _failure_to_load(driver, complaints.get(driver, ""), has_rebooted)


def _failure_to_load(driver: str, complaint: str, has_rebooted: bool) -> Failure:
    when = "even after a reboot" if has_rebooted else "yet"
    lines = [f"{driver} is installed, but does not work {when}."]
    if complaint.strip():
        lines.append(last_lines(complaint, 3))
    if driver == NVIDIA_DRIVER:
        lines.append(f"nvidia-smi: {driver_complaint()}")
    return Failure("\n".join(lines), _remedy(driver, complaint, has_rebooted))


def _remedy(driver: str, complaint: str, has_rebooted: bool) -> str:
    """modprobe has one status for every error, so its words must do."""
    if UNSIGNED.search(complaint):
        return (
            "Secure Boot refuses the module. Turn it off in the firmware's settings, "
            "or enrol the module's key with `mokutil --import`."
        )
    if not has_rebooted:
        return "Reboot the host, and run this again."
    if "not found in directory" in complaint:
        return (
            "The running kernel has no such module. Install this kernel's headers and run "
            "`sudo dkms autoinstall`, or boot the distribution's full kernel."
        )
    if driver == NVIDIA_DRIVER:
        return (
            "See why with `sudo dmesg | grep NVRM`. The driver may not suit the card: "
            "an RTX 50 needs NVIDIA's open kernel module, of version 570 or later."
        )
    return "See why with `sudo dmesg | grep amdgpu`. A new card may need a newer kernel."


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
