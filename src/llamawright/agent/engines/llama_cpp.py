"""ggml-org's llama.cpp."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from ..hardware.cpu import Cpu
from ..hardware.isa import Feature, arm_architecture
from ..spec import DRAFTING, SEPARATE_HEADS, EngineSpec, ServerSpec
from .engine import SEPARATE_LOAD_FLAGS, Engine, Option, Spelling, on_off

ISA_OPTIONS = {
    "SSE4.2": "GGML_SSE42",
    "AVX": "GGML_AVX",
    "AVX2": "GGML_AVX2",
    "FMA": "GGML_FMA",
    "F16C": "GGML_F16C",
    "BMI2": "GGML_BMI2",
    "AVX-VNNI": "GGML_AVX_VNNI",
    "AVX-512": "GGML_AVX512",
    "AVX512-VBMI": "GGML_AVX512_VBMI",
    "AVX512-VNNI": "GGML_AVX512_VNNI",
    "AVX512-BF16": "GGML_AVX512_BF16",
    "AMX-TILE": "GGML_AMX_TILE",
    "AMX-INT8": "GGML_AMX_INT8",
    "AMX-BF16": "GGML_AMX_BF16",
}
REPORT_NAMES = {
    **{
        feature: option.removeprefix("GGML_")
        for feature, option in ISA_OPTIONS.items()
        if feature not in ("SSE4.2", "AMX-TILE", "AMX-BF16")
    },
    "NEON": "NEON",
    "DOTPROD": "DOTPROD",
    "FP16": "FP16_VA",
    "I8MM": "MATMUL_INT8",
    "SVE": "SVE",
}
# The cache types that CUDA's flash attention has kernels for. CMake refuses any other.
CUDA_ATTENTION_TYPES = {"f16", "bf16", "f8_e4m3", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0"}
SPECULATION: dict[str, tuple[Spelling, ...]] = {
    "draft": (("--spec-type", "draft-simple"), ()),  # older trees need only the draft model
    "mtp": (("--spec-type", "draft-mtp"), ("--spec-type", "mtp")),
    **{head: (("--spec-type", f"draft-{head}"),) for head in SEPARATE_HEADS},
}
DRAFT_LENGTH: dict[str, tuple[Spelling, ...]] = {
    "draft_length": (("--spec-draft-n-max",), ("--draft-max",)),
    "draft_min": (("--spec-draft-n-min",), ("--draft-min",)),
    "draft_p_min": (("--spec-draft-p-min",), ("--draft-p-min",)),
}
LENGTH_FLAGS: dict[str, dict[str, tuple[Spelling, ...]]] = {
    **dict.fromkeys(DRAFTING, DRAFT_LENGTH),
    "ngram-simple": {
        "draft_length": (("--spec-ngram-simple-size-m",), ("--spec-ngram-size-m",)),
        "ngram_lookup": (("--spec-ngram-simple-size-n",), ("--spec-ngram-size-n",)),
    },
    "ngram-mod": {
        # Its shortest draft is 48 tokens by default, which would rule out every shorter one.
        "draft_length": (
            ("--spec-ngram-mod-n-min", "1", "--spec-ngram-mod-n-max"),
            ("--draft-max",),
        ),
        "ngram_lookup": (("--spec-ngram-mod-n-match",), ("--spec-ngram-size-n",)),
        "draft_min": (("--spec-ngram-mod-n-min",), ("--draft-min",)),
    },
}
# Most of the compile time goes on parsing, templates and HTTP, which cost a token nothing.
# The script is part of a build's identity, so even its whitespace must stay as it is.
BUILD_SCRIPT = """
foreach(target llama-common server-context llama-server-impl cpp-httplib)
    if(TARGET ${target})
        target_compile_options(${target} PRIVATE -O1)
    endif()
endforeach()
if(TARGET llama-common)
    file(GLOB for_each_token common/sampling.cpp common/speculative.cpp common/ngram-*.cpp)
    set_property(SOURCE ${for_each_token} TARGET_DIRECTORY llama-common APPEND PROPERTY COMPILE_OPTIONS -O3)
endif()
if(TARGET ggml-cpu AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    target_compile_options(ggml-cpu PRIVATE -mtune=native)  # it schedules instructions, and adds none
endif()
"""  # noqa: E501


class LlamaCpp(Engine):
    name = "llama.cpp"
    upstream = "https://github.com/ggml-org/llama.cpp.git"
    releases = "https://api.github.com/repos/ggml-org/llama.cpp/releases"
    release_tags = ("b[0-9]*", "v[0-9]*")  # nightly builds, and releases
    memory_per_job = 1 << 30  # 1 GiB
    isa_options = ISA_OPTIONS
    report_names = REPORT_NAMES
    report_args = ("--verbosity", "4")
    newer_options = (
        "GGML_SSE42",
        "GGML_BMI2",
        "GGML_CUDA_FA_QUANTS",
        "LLAMA_BUILD_APP",
        "LLAMA_USE_PREBUILT_UI",
    )
    older_options = {"LLAMA_CURL": "OFF"}  # noqa: RUF012
    foreign_tensor_types = frozenset((31, 32, 33, 36, 97, 98, 99, *range(133, 400)))
    foreign_drafters = ("dflash-draft", "gemma4_mtp")
    build_script = BUILD_SCRIPT
    needs = {}  # noqa: RUF012

    def cuda_cache_options(self, cache_types: Collection[tuple[str, str]] | None) -> dict[str, str]:
        if cache_types is None:
            return {"GGML_CUDA_FA_QUANTS": "all"}
        possible = [pair for pair in cache_types if CUDA_ATTENTION_TYPES.issuperset(pair)]
        pairs = {"f16-f16"} | {f"{k}-{v}" for k, v in possible}
        return {"GGML_CUDA_FA_QUANTS": ";".join(sorted(pairs))}

    def _own_cmake_options(
        self, spec: EngineSpec, cpu: Cpu, features: list[Feature]
    ) -> dict[str, str]:
        from_upstream = spec.source is None
        web_ui = from_upstream if spec.web_ui is None else spec.web_ui
        options = {
            "LLAMA_BUILD_EXAMPLES": "OFF",
            "LLAMA_BUILD_APP": "OFF",
            "LLAMA_ALL_WARNINGS": "OFF",
            "LLAMA_USE_PREBUILT_UI": on_off(web_ui),
            "GGML_BLAS": on_off(spec.openblas),
        }
        if spec.openblas:
            options["GGML_BLAS_VENDOR"] = "OpenBLAS"
        if cpu.architecture == "aarch64":
            options["GGML_CPU_ARM_ARCH"] = arm_architecture(features)
        return options

    def _own_server_options(self, server: ServerSpec) -> Iterator[Option]:
        if server.speculation not in (None, "none"):
            yield from _speculation_options(server)
        if mode := server.load_mode:
            yield Option("load_mode", (("--load-mode", mode), SEPARATE_LOAD_FLAGS[mode]))
        if server.cache_reuse is not None:
            spelling = ("--cache-reuse", str(server.cache_reuse))
            yield Option("cache_reuse", (spelling,), speed_only=True)
        if server.checkpoint_min_step is not None:
            spelling = ("--checkpoint-min-step", str(server.checkpoint_min_step))
            yield Option("checkpoint_min_step", (spelling,), speed_only=True)
        if server.unified_kv:
            yield Option("unified_kv", (("--kv-unified",),))
        if server.preserve_reasoning:
            yield Option("preserve_reasoning", (("--reasoning-preserve",),))
        if server.speculation_autotune:
            yield Option("speculation_autotune", (), speed_only=True)
        if server.repack is False:  # llama.cpp repacks by itself
            yield Option("repack", (("--no-repack",),), speed_only=True)


def _speculation_options(server: ServerSpec) -> Iterator[Option]:
    """Yield the kinds of speculation, and then each length that is set and that they have."""
    kind = str(server.speculation)
    lookup = server.looking_up
    types = SPECULATION.get(kind, (("--spec-type", kind),))
    if lookup == "suffix":
        yield Option("speculation: suffix", ())
        return
    if lookup and server.drafts_with_a_model:
        flag, drafting = types[0]
        yield Option("lookup_first", ((flag, f"{lookup},{drafting}"),))
        first_stage = replace(server, draft_length=server.lookup_length, draft_min=None)
        yield from _length_options(lookup, first_stage)
    else:
        yield Option("speculation", types)
    yield from _length_options(kind, server)
    if server.mtp_heads:
        yield Option("mtp_heads", (), speed_only=True)


def _length_options(kind: str, server: ServerSpec) -> Iterator[Option]:
    for name, prefixes in LENGTH_FLAGS[kind].items():
        if (value := getattr(server, name)) is not None:
            spellings = tuple((*prefix, str(value)) for prefix in prefixes)
            yield Option(name, spellings, speed_only=True)
