"""The instruction-set features that matter to the engines.

A new feature is a row here and in each engine.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from .cpu import Architecture, Cpu


@dataclass(frozen=True)
class Feature:
    name: str
    cpu_flags: str  # all are needed; spelled as in /proc/cpuinfo
    compiler: str  # options on x86, a -march extension on Arm
    builds_on: str | None = None
    instruction: str | None = None  # for features that a toolchain may be too old to assemble


FEATURES: dict[Architecture, tuple[Feature, ...]] = {
    "x86_64": (
        Feature("SSE4.2", "sse4_2", "-msse4.2"),
        Feature("AVX", "avx", "-mavx"),
        Feature("AVX2", "avx2", "-mavx2", "AVX"),
        Feature("FMA", "fma", "-mfma", "AVX"),
        Feature("F16C", "f16c", "-mf16c", "AVX"),
        Feature("BMI2", "bmi2", "-mbmi2"),
        Feature("AVX-VNNI", "avx_vnni", "-mavxvnni", "AVX2", "{vex} vpdpbusd %ymm0, %ymm1, %ymm2"),
        Feature(
            "AVX-512",
            "avx512f avx512cd avx512vl avx512dq avx512bw",
            "-mavx512f -mavx512cd -mavx512vl -mavx512dq -mavx512bw",
            "AVX2",
        ),
        Feature("AVX512-VBMI", "avx512vbmi", "-mavx512vbmi", "AVX-512"),
        Feature(
            "AVX512-VNNI", "avx512_vnni", "-mavx512vnni", "AVX-512", "vpdpbusd %zmm0, %zmm1, %zmm2"
        ),
        Feature(
            "AVX512-BF16", "avx512_bf16", "-mavx512bf16", "AVX-512", "vdpbf16ps %zmm0, %zmm1, %zmm2"
        ),
        Feature("AMX-TILE", "amx_tile", "-mamx-tile", "AVX512-VNNI", "tilerelease"),
        Feature("AMX-INT8", "amx_int8", "-mamx-int8", "AMX-TILE", "tdpbssd %tmm0, %tmm1, %tmm2"),
        Feature("AMX-BF16", "amx_bf16", "-mamx-bf16", "AMX-TILE", "tdpbf16ps %tmm0, %tmm1, %tmm2"),
    ),
    "aarch64": (
        Feature("NEON", "asimd", ""),
        Feature("DOTPROD", "asimddp", "+dotprod", "NEON", "sdot v0.4s, v1.16b, v2.16b"),
        Feature("FP16", "fphp asimdhp", "+fp16", "NEON", "fadd v0.8h, v1.8h, v2.8h"),
        Feature("I8MM", "i8mm", "+i8mm", "DOTPROD", "smmla v0.4s, v1.16b, v2.16b"),
        Feature("SVE", "sve", "+sve", "FP16", "ptrue p0.b"),
        Feature("SVE2", "sve2", "+sve2", "SVE", "smullb z0.h, z1.b, z2.b"),
    ),
}


def features_of(cpu: Cpu, without: Collection[str] = ()) -> list[Feature]:
    """List the CPU's features, leaving out those in `without` and any that build on them."""
    flags = set(cpu.flags)
    usable: list[Feature] = []
    for feature in FEATURES[cpu.architecture]:
        has_flags = flags.issuperset(feature.cpu_flags.split())
        has_base = feature.builds_on is None or feature.builds_on in names(usable)
        if has_flags and has_base and feature.name not in without:
            usable.append(feature)
    return usable


def names(features: Iterable[Feature]) -> list[str]:
    return [feature.name for feature in features]


def hidden_features(guest: Cpu, node_flags: Iterable[str]) -> list[str]:
    """Name the features that the hypervisor's CPU has and the guest cannot see."""
    node = Cpu(guest.architecture, "", tuple(node_flags))
    visible = names(features_of(guest))
    return [name for name in names(features_of(node)) if name not in visible]


def arm_architecture(features: Iterable[Feature]) -> str:
    """Spell these features as a value for -march."""
    extensions = "".join(feature.compiler for feature in features)
    return f"armv8.2-a{extensions}" if extensions else "armv8-a"
