"""The CPU's identity and flags, from the text of /proc/cpuinfo."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..errors import BadInput

Architecture = Literal["x86_64", "aarch64"]


@dataclass(frozen=True)
class Cpu:
    architecture: Architecture
    model: str
    flags: tuple[str, ...]

    @property
    def virtual(self) -> bool:
        return "hypervisor" in self.flags


def parse_cpuinfo(text: str, origin: str = "/proc/cpuinfo") -> Cpu:
    values: dict[str, list[str]] = {}
    for line in text.splitlines():
        key, _, value = line.partition(":")
        values.setdefault(key.strip().lower(), []).append(value.strip())
    # A thread may land on any core, so only what every core has counts.
    per_core = [set(line.split()) for line in values.get("flags") or values.get("features") or [""]]
    flags = set.intersection(*per_core)
    if not flags & {"lm", "asimd"}:
        raise BadInput(
            f"{origin} describes no x86-64 or aarch64 CPU: no `flags` line has lm, and no `Features` line asimd.",
            "Use the whole /proc/cpuinfo of a 64-bit Linux system.",
        )
    if "lm" in flags:
        return Cpu("x86_64", values.get("model name", ["x86-64"])[0], tuple(sorted(flags)))
    part = values.get("cpu part", ["unknown"])[0]
    return Cpu("aarch64", values.get("model", [f"Arm core {part}"])[0], tuple(sorted(flags)))


def read_cpu() -> Cpu:
    return parse_cpuinfo(Path("/proc/cpuinfo").read_text())
