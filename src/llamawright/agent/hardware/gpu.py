"""Graphics cards: NVIDIA's as nvidia-smi describes them, and all of them as the kernel does."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..spec import Backend
from ..system import commands
from ..system.files import MIB, read_text

QUERY = "name,compute_cap,memory.total,memory.used,utilization.gpu"
VENDORS = {"0x10de": "NVIDIA", "0x1002": "AMD", "0x8086": "Intel"}
DISPLAY_CLASS = "0x03"
SIGN_OF_USE = 64 * MIB
BYTES_IN = {"": 1, "KiB": 1 << 10, "MiB": MIB}


@dataclass(frozen=True)
class Gpu:
    name: str
    compute_capability: str  # 8.6, or AMD's gfx1100; empty where no driver tells
    memory: int  # 0 where no driver tells
    memory_used: int
    busy_percent: int
    vendor: str = "NVIDIA"
    integrated: bool = False


def parse_gpus(text: str) -> tuple[Gpu, ...]:
    rows = [[cell.strip() for cell in line.rsplit(",", 4)] for line in text.splitlines()]
    return tuple(
        Gpu(row[0], row[1], _number(row[2]) * MIB, _number(row[3]) * MIB, _number(row[4]))
        for row in rows
        if len(row) == 5
    )


def read_gpus(system: Path = Path("/")) -> tuple[Gpu, ...]:
    nvidia = parse_gpus(commands.output_of(["nvidia-smi", f"--query-gpu={QUERY}", "--format=csv,noheader,nounits"]))
    return (*nvidia, *(card for card in _on_the_bus(system) if not (nvidia and card.vendor == "NVIDIA")))


def cards_for(backend: str, cards: tuple[Gpu, ...]) -> tuple[Gpu, ...]:
    """Those that the backend can use as things stand."""
    if backend == "vulkan":
        return tuple(card for card in cards if not card.integrated) or cards
    vendor = {"cuda": "NVIDIA", "hip": "AMD"}.get(backend)
    return tuple(card for card in cards if card.vendor == vendor and card.compute_capability)


def backend_for(cards: tuple[Gpu, ...], has_rocm: bool) -> Backend:
    """A card whose driver is broken still counts, so that losing it is a failure and not a slow server."""
    vendors = {card.vendor for card in cards if not card.integrated}
    if "NVIDIA" in vendors:
        return "cuda"
    return "hip" if has_rocm and cards_for("hip", cards) else "vulkan" if vendors else "cpu"


def driver_complaint() -> str:
    said = commands.run(["nvidia-smi", "-L"])
    return "there is no nvidia-smi" if said.status == commands.NOT_FOUND else said.output.strip().partition("\n")[0]


def is_used_by(pid: int, system: Path = Path("/")) -> bool:
    """An engine that cannot start its GPU logs one line, and serves from the CPU."""
    if str(pid) in commands.output_of(["nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader"]).split():
        return True
    # nvidia-smi knows neither a container's pids nor every Vulkan client.
    if re.search(r"/dev/nvidia(\d|-uvm)", read_text(system / f"proc/{pid}/maps")):
        return True
    held = [_number(read_text(file)) for file in system.glob(f"sys/class/kfd/kfd/proc/{pid}/vram_*")]
    with suppress(OSError):
        for file in system.glob(f"proc/{pid}/fdinfo/*"):
            sizes = re.findall(r"^drm-(?:memory|total|resident)-(?!cycles)\w+:\s+(\d+) ?(\w*)", read_text(file), re.M)
            held += [int(size) * BYTES_IN.get(unit, 0) for size, unit in sizes]
    return max(held, default=0) >= SIGN_OF_USE


def _on_the_bus(system: Path) -> list[Gpu]:
    cards = []
    for device in sorted(system.glob("sys/bus/pci/devices/*")):
        if read_text(device / "class").startswith(DISPLAY_CLASS) and (vendor := VENDORS.get(_word(device / "vendor"))):
            total, used, busy = (
                _number(_word(device / name))
                for name in ("mem_info_vram_total", "mem_info_vram_used", "gpu_busy_percent")
            )
            name = _word(device / "product_name") or f"{vendor} GPU {_word(device / 'device').removeprefix('0x')}"
            # Intel's built-in graphics always have this address. AMD's take memory that has no maker of its own.
            built_in = device.name.endswith(":00:02.0") if vendor == "Intel" else bool(total) and not _has_vram(device)
            cards.append(Gpu(name, _amd_target(system, device), total, used, busy, vendor, built_in))
    return cards


def _has_vram(device: Path) -> bool:
    return (device / "mem_info_vram_vendor").exists()


def _amd_target(system: Path, device: Path) -> str:
    for node in system.glob("sys/class/kfd/kfd/topology/nodes/*/properties"):
        values = dict(re.findall(r"^(\w+) (\d+)$", read_text(node), re.M))
        version = int(values.get("gfx_target_version", 0))
        if version and f"0x{int(values.get('device_id', 0)):04x}" == _word(device / "device"):
            return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
    return ""


def _word(path: Path) -> str:
    return read_text(path).strip()


def _number(cell: str) -> int:
    return int(cell) if cell.strip().isdigit() else 0  # some cards say [N/A]
