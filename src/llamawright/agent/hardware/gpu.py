"""Graphics cards: NVIDIA's as nvidia-smi describes them, and all of them as the kernel does."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..spec import Backend
from ..system import commands
from ..system.files import MIB, read_text
from . import container

QUERY = "name,compute_cap,memory.total,memory.used,utilization.gpu"
VENDORS = {"0x10de": "NVIDIA", "0x1002": "AMD", "0x8086": "Intel"}
VULKAN_DEVICE = "GGML_VK_VISIBLE_DEVICES"
SOFTWARE_DEVICE_THREAD = "llvmpipe-"
DISPLAY_CLASS = "0x03"
INTEL_INTEGRATED_ADDRESS = ":00:02.0"
DRIVER_MISMATCH = "mismatch"  # from nvidia-smi
SIGN_OF_USE = 64 * MIB  # a process that holds less of a card's memory has no model there
BYTES_IN = {"": 1, "KiB": 1 << 10, "MiB": MIB}
DRM_MEMORY = re.compile(r"^drm-(?:memory|total|resident)-(?!cycles)\w+:\s+(\d+) ?(\w*)", re.M)


@dataclass(frozen=True)
class Gpu:
    name: str
    compute_capability: str  # 8.6, or AMD's gfx1100; empty where no driver tells
    memory: int  # 0 where no driver tells
    memory_used: int
    busy_percent: int
    vendor: str = "NVIDIA"
    integrated: bool = False  # then `memory` is what the firmware sets aside from the system's
    borrowable: int = 0  # the most of the system's memory that it may take besides (AMD's GTT)
    borrowed: int = 0


def parse_gpus(text: str) -> tuple[Gpu, ...]:
    """Read nvidia-smi's answer to QUERY."""
    cards = []
    for line in text.splitlines():
        cells = [cell.strip() for cell in line.rsplit(",", 4)]  # a name may have commas
        if len(cells) != 5:
            continue
        name, capability, total, used, busy = cells
        card = Gpu(
            name=name,
            compute_capability=capability,
            memory=_number(total) * MIB,
            memory_used=_number(used) * MIB,
            busy_percent=_number(busy),
        )
        cards.append(card)
    return tuple(cards)


def read_gpus(system: Path = Path("/")) -> tuple[Gpu, ...]:
    """List every card, taking NVIDIA's from nvidia-smi where that answers."""
    query = ["nvidia-smi", f"--query-gpu={QUERY}", "--format=csv,noheader,nounits"]
    nvidia = parse_gpus(commands.output_of(query))
    others = _cards_on_the_bus(system)
    if nvidia:
        others = [card for card in others if card.vendor != "NVIDIA"]
    return (*nvidia, *others)


def cards_for(backend: str, cards: tuple[Gpu, ...]) -> tuple[Gpu, ...]:
    """Select the cards that the backend can use as things stand."""
    if backend == "vulkan":
        discrete = tuple(card for card in cards if not card.integrated)
        return discrete or cards
    vendor = {"cuda": "NVIDIA", "hip": "AMD"}.get(backend)
    return tuple(card for card in cards if card.vendor == vendor and card.compute_capability)


def backend_for(cards: tuple[Gpu, ...], has_rocm: bool) -> Backend:
    """Choose the backend that suits these cards.

    A card whose driver is broken still counts, so that losing it is a failure, not a slow server.
    """
    vendors = {card.vendor for card in cards if not card.integrated}
    if "NVIDIA" in vendors:
        return "cuda"
    if has_rocm and cards_for("hip", cards):
        return "hip"
    return "vulkan" if vendors else "cpu"


def has_only_built_in(cards: tuple[Gpu, ...]) -> bool:
    return bool(cards) and all(card.integrated for card in cards)


def driver_complaint() -> str:
    """Return the first line that nvidia-smi prints, which gives the reason if it does not work."""
    listing = commands.run(["nvidia-smi", "-L"])
    if listing.status == commands.NOT_FOUND:
        return "there is no nvidia-smi"
    return listing.output.strip().partition("\n")[0]


def is_used_by(pid: int, system: Path = Path("/")) -> bool:
    """Whether the process uses a GPU. An engine that cannot start its GPU serves from the CPU."""
    query = ["nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader"]
    if str(pid) in commands.output_of(query).split():
        return True
    # nvidia-smi knows neither a container's pids nor every Vulkan client.
    if re.search(r"/dev/nvidia(\d|-uvm)", read_text(system / f"proc/{pid}/maps")):
        return True
    has_memory = any(size >= SIGN_OF_USE for size in _memory_held_by(pid, system))
    return has_memory or _works_on_the_software_device(pid, system)


def memory_used_by(pid: int, system: Path = Path("/")) -> int:
    """Return the bytes that the process holds on graphics cards, or 0 where no driver tells."""
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    on_nvidia = re.findall(rf"^{pid}, *(\d+)", commands.output_of(query), re.MULTILINE)
    # The kernel gives one amount under several names, so those cannot be added up.
    return sum(map(int, on_nvidia)) * MIB or max(_memory_held_by(pid, system), default=0)


def _works_on_the_software_device(pid: int, system: Path) -> bool:
    """Mesa's device has no memory of its own. It starts these threads when opened, not listed."""
    with suppress(OSError):
        for file in system.glob(f"proc/{pid}/task/*/comm"):
            if read_text(file).startswith(SOFTWARE_DEVICE_THREAD):
                return True
    return False


def _memory_held_by(pid: int, system: Path) -> list[int]:
    """List each amount of GPU memory that the kernel counts against the process."""
    rocm_files = system.glob(f"sys/class/kfd/kfd/proc/{pid}/vram_*")
    sizes = [_number(read_text(file)) for file in rocm_files]
    with suppress(OSError):
        for file in system.glob(f"proc/{pid}/fdinfo/*"):
            for amount, unit in DRM_MEMORY.findall(read_text(file)):
                sizes.append(int(amount) * BYTES_IN.get(unit, 0))
    return sizes


def _cards_on_the_bus(system: Path) -> list[Gpu]:
    cards = []
    for device in sorted(system.glob("sys/bus/pci/devices/*")):
        if not read_text(device / "class").startswith(DISPLAY_CLASS):
            continue
        vendor = VENDORS.get(_read_value(device / "vendor"))
        if vendor and (not container.manager(system) or _is_shared(system, device, vendor)):
            cards.append(_read_card(system, device, vendor))
    return cards


def _is_shared(system: Path, device: Path, vendor: str) -> bool:
    """A container sees all its node's cards on the bus, and has files only for those it may use."""
    files = [system / "dev/dri" / node.name for node in device.glob("drm/renderD*")]
    if vendor == "NVIDIA":
        files.append(system / "dev/nvidiactl")
    return any(file.exists() for file in files)


def _read_card(system: Path, device: Path, vendor: str) -> Gpu:
    device_id = _read_value(device / "device")
    memory = _number(_read_value(device / "mem_info_vram_total"))
    if vendor == "Intel":
        integrated = device.name.endswith(INTEL_INTEGRATED_ADDRESS)
    else:
        # Only built-in graphics have a sensor for the northbridge's voltage.
        integrated = any(device.glob("hwmon/hwmon*/in1_label"))
    return Gpu(
        name=_read_value(device / "product_name") or f"{vendor} GPU {device_id.removeprefix('0x')}",
        compute_capability=_amd_target(system, device_id),
        memory=memory,
        memory_used=_number(_read_value(device / "mem_info_vram_used")),
        busy_percent=_number(_read_value(device / "gpu_busy_percent")),
        vendor=vendor,
        integrated=integrated,
        borrowable=_number(_read_value(device / "mem_info_gtt_total")),
        borrowed=_number(_read_value(device / "mem_info_gtt_used")),
    )


def _amd_target(system: Path, device_id: str) -> str:
    """Return a name such as gfx1100, or nothing if AMD's compute driver does not list the card."""
    for node in system.glob("sys/class/kfd/kfd/topology/nodes/*/properties"):
        properties = dict(re.findall(r"^(\w+) (\d+)$", read_text(node), re.M))
        version = int(properties.get("gfx_target_version", 0))
        node_device = int(properties.get("device_id", 0))
        if version and f"0x{node_device:04x}" == device_id:
            major, rest = divmod(version, 10000)
            minor, stepping = divmod(rest, 100)
            return f"gfx{major}{minor:x}{stepping:x}"
    return ""


def _read_value(path: Path) -> str:
    return read_text(path).strip()


def _number(cell: str) -> int:
    return int(cell) if cell.strip().isdigit() else 0  # some cards say [N/A]
