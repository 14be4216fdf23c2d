"""ikawrakow's ik_llama.cpp."""

import socket
from collections.abc import Collection, Iterator

from ..errors import BadInput
from ..hardware.cpu import Cpu
from ..hardware.gpu import Gpu
from ..hardware.isa import Feature, arm_architecture
from ..hardware.software import version_in
from ..spec import EngineSpec, ServerSpec
from .engine import SEPARATE_LOAD_FLAGS, Engine, Option, Spelling, cache_pairs, flags

ISA_OPTIONS = {
    "AVX": "GGML_AVX",
    "AVX2": "GGML_AVX2",
    "FMA": "GGML_FMA",
    "F16C": "GGML_F16C",
    "AVX-VNNI": "GGML_AVXVNNI",
    "AVX-512": "GGML_AVX512",
    "AVX512-VBMI": "GGML_AVX512_VBMI",
    "AVX512-VNNI": "GGML_AVX512_VNNI",
    "AVX512-BF16": "GGML_AVX512_BF16",
}
REPORT_NAMES = {
    **{feature: option.removeprefix("GGML_") for feature, option in ISA_OPTIONS.items()},
    "AVX-VNNI": "AVX_VNNI",
    "NEON": "NEON",
    "FP16": "FP16_VA",
    "I8MM": "MATMUL_INT8",
    "SVE": "SVE",
}
# Its AVX-512 option leaves out VL and DQ, which the fast kernels need; BMI2 has no option, and
# AVX-VNNI has one only in newer trees.
GIVEN_TO_THE_COMPILER = ("BMI2", "AVX-VNNI", "AVX-512")
ALWAYS_COMPILED = {"f16", "bf16", "q8_0", "q6_0"}  # cache types of the CPU's flash attention
TURING = (7, 5)
NEEDS = {"x86_64": ("AVX2", "FMA", "F16C"), "aarch64": ("DOTPROD", "FP16")}
OLDER_SPECULATION: dict[str, Spelling] = {"draft": (), "mtp": ("-mtp",)}  # a draft model once needed no flag


class IkLlamaCpp(Engine):
    name = "ik_llama.cpp"
    upstream = "https://github.com/ikawrakow/ik_llama.cpp.git"
    release_tags = None
    memory_per_job = 3 << 29
    isa_options = ISA_OPTIONS
    report_names = REPORT_NAMES
    report_args = ()
    newer_options = ("GGML_AVXVNNI", "GGML_IQK_FA_ALL_QUANTS")
    needs = NEEDS
    binds_with = socket.SO_REUSEPORT
    foreign_tensor_types = (34, 35, 40, 42, 43)

    def fault_in_load_log(self, log: str, features: Collection[str]) -> str | None:
        if "AVX512-VNNI" in features and "HAVE_FANCY_SIMD is NOT defined" in log:
            return "the CPU has AVX512-VNNI, but the server says that its AVX-512 kernels were left out"
        return None

    def require_backend(self, backend: str, cards: Collection[Gpu]) -> None:
        too_old = any(version_in(card.compute_capability) < TURING for card in cards)
        if backend in ("hip", "vulkan") or too_old:
            raise BadInput(f"{self.name} supports only CUDA, on Turing or newer cards.", "Use the engine llama.cpp.")

    def leaner_build_options(self, servers: Collection[ServerSpec]) -> dict[str, str]:
        pairs = cache_pairs(servers)
        lean = pairs is not None and {kind for pair in pairs for kind in pair} <= ALWAYS_COMPILED
        return {"GGML_IQK_FA_ALL_QUANTS": "OFF"} if lean else {}

    def cuda_cache_options(self, cache_types: Collection[tuple[str, str]] | None) -> dict[str, str]:
        usual = cache_types is not None and all(
            k == v and k in ("f16", "q8_0", "q4_0", "iq4_nl") for k, v in cache_types
        )
        return {} if usual else {"GGML_CUDA_FA_ALL_QUANTS": "ON"}

    def _own_cmake_options(self, spec: EngineSpec, cpu: Cpu, features: list[Feature]) -> dict[str, str]:
        if cpu.architecture == "aarch64":
            flags = [f"-march={arm_architecture(features)}"]
        else:
            flags = " ".join(each.compiler for each in features if each.name in GIVEN_TO_THE_COMPILER).split()
        return {"GGML_ARCH_FLAGS": ";".join(flags)}

    def _own_server_options(self, server: ServerSpec) -> Iterator[Option]:
        if server.speculation not in (None, "none"):
            yield Option("speculation", _speculation(server))
        if server.speculation_autotune:
            yield Option("speculation_autotune", (("--spec-autotune",),), speed_only=True)
        if mode := server.load_mode:
            yield Option("load_mode", (SEPARATE_LOAD_FLAGS[mode],))
        if (step := server.checkpoint_min_step) is not None:
            yield Option("checkpoint_min_step", (("--ctx-checkpoints-interval", str(step)),), speed_only=True)
        if server.repack:
            yield Option("repack", (("--run-time-repack",),), speed_only=True)
        if server.cache_reuse is not None:
            yield Option("cache_reuse", (), speed_only=True)
        if server.unified_kv:
            yield Option("unified_kv", (), speed_only=(server.parallel or 1) == 1)
        if server.preserve_reasoning:
            yield Option("preserve_reasoning", ())


def _speculation(server: ServerSpec) -> tuple[Spelling, ...]:
    """Newer trees take the lengths as keys of the type, and older ones as flags."""
    kind = str(server.speculation)
    lookup = server.ngram_lookup if kind.startswith("ngram") else None
    values = (server.draft_length, server.draft_min, server.draft_p_min, lookup)
    given = zip(("n_max", "n_min", "p_min", "ngram_size_n"), values, strict=True)
    keys = ",".join(f"{key}={value}" for key, value in given if value is not None)
    lengths = flags(
        dict(zip(("--draft-max", "--draft-min", "--draft-p-min", "--spec-ngram-size-n"), values, strict=True))
    )
    if kind == "ngram-simple":  # else it guesses 48 tokens, and logs a warning for each guess that it cuts short
        lengths += flags({"--spec-ngram-size-m": server.draft_length})
    older = (*OLDER_SPECULATION.get(kind, ("--spec-type", kind)), *lengths)
    return ("--spec-type", f"{kind}:{keys}" if keys else kind), older
