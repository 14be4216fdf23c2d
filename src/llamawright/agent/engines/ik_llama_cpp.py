"""ikawrakow's ik_llama.cpp."""

import socket
from collections.abc import Collection, Iterator

from ..errors import BadInput
from ..hardware.cpu import Cpu
from ..hardware.gpu import Gpu
from ..hardware.isa import Feature, arm_architecture
from ..hardware.software import version_in
from ..spec import EngineSpec, ServerSpec
from . import ik_speculation
from .engine import SEPARATE_LOAD_FLAGS, Engine, Option, cache_pairs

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
ALWAYS_COMPILED_FOR_CUDA = {"f16", "q8_0", "q4_0", "iq4_nl"}  # where K and V are of one type
TURING = (7, 5)  # its compute capability
NEEDS = {"x86_64": ("AVX2", "FMA", "F16C"), "aarch64": ("DOTPROD", "FP16")}


class IkLlamaCpp(Engine):
    name = "ik_llama.cpp"
    upstream = "https://github.com/ikawrakow/ik_llama.cpp.git"
    release_tags = ()
    memory_per_job = 3 << 29  # 1.5 GiB
    isa_options = ISA_OPTIONS
    report_names = REPORT_NAMES
    report_args = ()
    newer_options = ("GGML_AVXVNNI", "GGML_IQK_FA_ALL_QUANTS")
    needs = NEEDS
    binds_with = socket.SO_REUSEPORT
    needs_anchors = True
    foreign_tensor_types = (34, 35, 40, 42, 43)

    def fault_in_load_log(self, log: str, features: Collection[str]) -> str | None:
        # The engine says this only in its log.
        if "AVX512-VNNI" in features and "HAVE_FANCY_SIMD is NOT defined" in log:
            return (
                "the CPU has AVX512-VNNI, "
                "but the server says that its AVX-512 kernels were left out"
            )
        return None

    def steady_drafts(self, server: ServerSpec) -> dict[str, object]:
        return ik_speculation.steadied(server)

    def drafts_by_request(self, server: ServerSpec) -> dict[str, object]:
        return ik_speculation.by_request(server)

    def require_backend(self, backend: str, cards: Collection[Gpu]) -> None:
        too_old = any(version_in(card.compute_capability) < TURING for card in cards)
        if backend in ("hip", "vulkan") or too_old:
            raise BadInput(
                f"{self.name} supports only CUDA, on Turing or newer cards.",
                "Use the engine llama.cpp.",
            )

    def leaner_build_options(self, servers: Collection[ServerSpec]) -> dict[str, str]:
        pairs = cache_pairs(servers)
        if pairs is not None and all(ALWAYS_COMPILED.issuperset(pair) for pair in pairs):
            return {"GGML_IQK_FA_ALL_QUANTS": "OFF"}
        return {}

    def cuda_cache_options(self, cache_types: Collection[tuple[str, str]] | None) -> dict[str, str]:
        usual = cache_types is not None and all(
            k == v and k in ALWAYS_COMPILED_FOR_CUDA for k, v in cache_types
        )
        return {} if usual else {"GGML_CUDA_FA_ALL_QUANTS": "ON"}

    def _own_cmake_options(
        self, spec: EngineSpec, cpu: Cpu, features: list[Feature]
    ) -> dict[str, str]:
        if cpu.architecture == "aarch64":
            return {"GGML_ARCH_FLAGS": f"-march={arm_architecture(features)}"}
        flags = []
        for feature in features:
            if feature.name in GIVEN_TO_THE_COMPILER:
                flags += feature.compiler.split()
        return {"GGML_ARCH_FLAGS": ";".join(flags)}

    def _own_server_options(self, server: ServerSpec) -> Iterator[Option]:
        if server.speculation not in (None, "none"):
            yield Option("speculation", ik_speculation.spellings(server))
        if server.speculation_autotune:
            yield Option("speculation_autotune", (("--spec-autotune",),), speed_only=True)
        if mode := server.load_mode:
            yield Option("load_mode", (SEPARATE_LOAD_FLAGS[mode],))
        if server.checkpoint_min_step is not None:
            spelling = ("--ctx-checkpoints-interval", str(server.checkpoint_min_step))
            yield Option("checkpoint_min_step", (spelling,), speed_only=True)
        if server.repack:
            yield Option("repack", (("--run-time-repack",),), speed_only=True)
        if server.cache_reuse is not None:
            yield Option("cache_reuse", (), speed_only=True)
        if server.unified_kv:
            one_slot = (server.parallel or 1) == 1
            yield Option("unified_kv", (), speed_only=one_slot)
        if server.preserve_reasoning:
            yield Option("preserve_reasoning", ())
