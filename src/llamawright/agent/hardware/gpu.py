"""NVIDIA cards, as nvidia-smi describes them."""

from dataclasses import dataclass

from ..system import commands
from ..system.files import MIB

QUERY = "name,compute_cap,memory.total,memory.used,utilization.gpu"


@dataclass(frozen=True)
class Gpu:
    name: str
    compute_capability: str
    memory: int
    memory_used: int
    busy_percent: int


def parse_gpus(text: str) -> tuple[Gpu, ...]:
    rows = [[cell.strip() for cell in line.rsplit(",", 4)] for line in text.splitlines()]
    return tuple(
        Gpu(row[0], row[1], _number(row[2]) * MIB, _number(row[3]) * MIB, _number(row[4]))
        for row in rows
        if len(row) == 5
    )


def read_gpus() -> tuple[Gpu, ...]:
    return parse_gpus(commands.output_of(["nvidia-smi", f"--query-gpu={QUERY}", "--format=csv,noheader,nounits"]))


def processes_on_gpus() -> list[str]:
    return commands.output_of(["nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader"]).split()


def _number(cell: str) -> int:
    return int(cell) if cell.isdigit() else 0  # some cards say [N/A]
