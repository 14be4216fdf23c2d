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
    values = _values_by_key(text)
    flag_lines = values.get("flags") or values.get("features") or [""]
    # A thread may land on any core, so only what every core has counts.
    per_core = [set(line.split()) for line in flag_lines]
    flags = tuple(sorted(set.intersection(*per_core)))
    if "lm" in flags:
        model = values.get("model name", ["x86-64"])[0]
        return Cpu("x86_64", model, flags)
    if "asimd" in flags:
        part = values.get("cpu part", ["unknown"])[0]
        model = values.get("model", [f"Arm core {part}"])[0]
        return Cpu("aarch64", model, flags)
    raise BadInput(
        f"{origin} describes no x86-64 or aarch64 CPU: "
        "no `flags` line has lm, and no `Features` line asimd.",
        "Use the whole /proc/cpuinfo of a 64-bit Linux system.",
    )


def _values_by_key(text: str) -> dict[str, list[str]]:
    """Gather the `key: value` lines by their key in lower case. Most keys come once a core."""
    values: dict[str, list[str]] = {}
    for line in text.splitlines():
        key, _, value = line.partition(":")
        values.setdefault(key.strip().lower(), []).append(value.strip())
    return values


def read_cpu() -> Cpu:
    return parse_cpuinfo(Path("/proc/cpuinfo").read_text())
