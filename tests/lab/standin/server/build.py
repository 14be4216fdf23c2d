"""What this binary was built from and for, and how it reports that."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

from configured import COMMIT_JSON, ENABLED, GIT_COMMIT, GIT_COUNT, TEXTS

IK = json.loads(COMMIT_JSON)["dialect"] == "ik_llama.cpp"
FAULTS = SimpleNamespace(**json.loads(COMMIT_JSON)["faults"])
NUMBER = TEXTS.get("LLAMA_BUILD_NUMBER") or GIT_COUNT or "0"
COMMIT = TEXTS.get("LLAMA_BUILD_COMMIT") or GIT_COMMIT or "unknown"

# The reported feature, then what turns it on: a CMake option, an architecture flag or a native CPU's flag.
FEATURES = {
    "SSE3": "GGML_SSE42 GGML_AVX pni",
    "SSSE3": "GGML_SSE42 GGML_AVX ssse3",
    "AVX": "GGML_AVX GGML_AVX2 avx",
    "AVX_VNNI": "GGML_AVX_VNNI GGML_AVXVNNI -mavxvnni avx_vnni",
    "AVX2": "GGML_AVX2 avx2",
    "F16C": "GGML_F16C f16c",
    "FMA": "GGML_FMA fma",
    "BMI2": "GGML_BMI2 bmi2",
    "AVX512": "GGML_AVX512 avx512f",
    "AVX512_VBMI": "GGML_AVX512_VBMI avx512vbmi",
    "AVX512_VNNI": "GGML_AVX512_VNNI avx512_vnni",
    "AVX512_BF16": "GGML_AVX512_BF16 avx512_bf16",
    "AMX_INT8": "GGML_AMX_INT8 amx_int8",
    "NEON": "arm asimd",
    "ARM_FMA": "arm asimd",
    "FP16_VA": "fp16 asimdhp",
    "MATMUL_INT8": "i8mm",
    "SVE": "GGML_SVE sve",
    "DOTPROD": "dotprod asimddp",
}
IK_NEVER_REPORTS = {"BMI2", "AMX_INT8", "DOTPROD"}


def version() -> str:
    number = f"{NUMBER} ({COMMIT})" if IK else f"1.0.0-dev (build {NUMBER}, commit {COMMIT})"
    return f"version: {number}\nbuilt with cc for Linux {os.uname().machine}"


def system_info() -> str:
    causes = _causes()
    used = {name: not causes.isdisjoint(words.split()) for name, words in FEATURES.items()}
    if IK:
        return "".join(f"{name} = {on:d} | " for name, on in used.items() if name not in IK_NEVER_REPORTS)
    return "CPU : " + "".join(f"{name} = 1 | " for name, on in used.items() if on) + "REPACK = 1 | "


def has_fancy_simd() -> bool:
    causes = _causes()
    return "avx512_vnni" in causes or causes >= {"GGML_AVX512_VNNI", "-mavx512vl", "-mavx512dq"}


def _causes() -> set[str]:
    if FAULTS.ignore_isa:
        return set()
    architecture = TEXTS["GGML_ARCH_FLAGS" if IK else "GGML_CPU_ARM_ARCH"]
    asked = set(architecture.replace("+", ";").split(";"))
    asked |= {"arm"} if "armv" in architecture else set(ENABLED)
    if "GGML_NATIVE" not in ENABLED:
        return asked
    native = set(Path("/proc/cpuinfo").read_text().split())
    return native | asked if IK else native
