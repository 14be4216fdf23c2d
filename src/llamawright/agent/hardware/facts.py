"""Everything that is known about the host, in one value."""

from dataclasses import dataclass

from .cpu import Cpu, read_cpu
from .gpu import Gpu, read_gpus
from .resources import Cores, Memory, read_cores, read_memory
from .software import Software, read_software


@dataclass(frozen=True)
class Facts:
    cpu: Cpu
    cores: Cores
    memory: Memory
    gpus: tuple[Gpu, ...]
    software: Software


def read_facts() -> Facts:
    return Facts(read_cpu(), read_cores(), read_memory(), read_gpus(), read_software())
