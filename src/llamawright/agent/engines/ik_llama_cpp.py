"""ikawrakow's ik_llama.cpp."""

import re
import socket
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from ..errors import BadInput
from ..hardware.cpu import Cpu
from ..hardware.gpu import Gpu
from ..hardware.isa import Feature, arm_architecture
from ..hardware.software import version_in
from ..spec import EngineSpec, ServerSpec
from .engine import SEPARATE_LOAD_FLAGS, Engine, Option, Spelling, cache_pairs

REPACK_FLAG = "--run-time-repack"
STEADY_DRAFT_LENGTH = 3
# The engine's own suffix settings suit a GPU and long repeats. A CPU pays for each wrong guess.
SUFFIX_KEYS = {"n_max": 3, "n_min": 1, "p_min": 0.5, "suffix_min_match_len": 2}
# A draft model once needed no flag.
OLDER_TYPES: dict[str, Spelling] = {"draft": (), "mtp": ("-mtp",)}
OLDER_FLAGS = {
    "n_max": "--draft-max",
    "n_min": "--draft-min",
    "p_min": "--draft-p-min",
    "ngram_size_n": "--spec-ngram-size-n",
}
SPECIAL_IN_A_VALUE = re.compile(r"""[\\,'"]""")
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


@dataclass(frozen=True)
class Stage:
    kind: str
    keys: dict[str, object]

    @property
    def spelling(self) -> Spelling:
        pairs = ",".join(f"{key}={_escaped(value)}" for key, value in self.keys.items())
        return ("--spec-type", f"{self.kind}:{pairs}" if pairs else self.kind)


def spellings(server: ServerSpec) -> tuple[Spelling, ...]:
    """Spell it for newer trees and then, where they have it, for older."""
    stages = _stages(server)
    newer = tuple(word for stage in stages for word in stage.spelling)
    (first, *others) = stages
    if others or not first.keys.keys() <= OLDER_FLAGS.keys():
        return (newer,)
    older = OLDER_TYPES.get(first.kind, ("--spec-type", first.kind))
    for key, value in first.keys.items():
        older += (OLDER_FLAGS[key], str(value))
    if first.kind == "ngram-simple" and server.draft_length is not None:
        # Else it guesses 48 tokens, and logs a warning for each guess that it cuts short.
        older += ("--spec-ngram-size-m", str(server.draft_length))
    return newer, older


def steadied(server: ServerSpec) -> dict[str, object]:
    """Return a request's keys that silence the suffix tree, and overrule autotuning."""
    if not server.speculating:
        return {}
    stages: list[dict[str, object]] = []
    for stage in _stages(server):
        stages.append({"type": stage.kind})
        if stage.kind == "suffix":  # which would recite a sample that it has seen before
            stages[-1] |= {"n_max": 0, "n_min": 0}
        elif server.speculation_autotune and "n_max" not in stage.keys:
            stages[-1] |= {"n_max": STEADY_DRAFT_LENGTH}
    changes_something = any("n_max" in stage for stage in stages)
    return {"speculative": {"stages": stages}} if changes_something else {}


def _stages(server: ServerSpec) -> list[Stage]:
    kind = str(server.speculating)
    if not server.drafts_with_a_model:
        return [_lookup(server, kind, _lengths(server))]
    heads = server.mtp_heads if kind == "mtp" else None
    drafting = Stage(kind, _given(_lengths(server) | {"heads": heads}))
    if not server.lookup_first:
        return [drafting]
    return [_lookup(server, server.lookup_first, {"n_max": server.lookup_length}), drafting]


def _lookup(server: ServerSpec, kind: str, lengths: dict[str, object]) -> Stage:
    if kind != "suffix":
        return Stage(kind, _given(lengths | {"ngram_size_n": server.ngram_lookup}))
    own = {"suffix_min_match_len": server.ngram_lookup, "suffix_corpus": server.suffix_corpus}
    keys = SUFFIX_KEYS | _given(lengths | own)
    # Just deep enough for a match and its draft. A deeper tree takes more memory, and trusts a long
    # match that it has seen only once.
    match_and_draft = sum(int(str(keys[key])) for key in ("suffix_min_match_len", "n_max"))
    keys["suffix_max_depth"] = match_and_draft + 1
    return Stage(kind, keys)


def _lengths(server: ServerSpec) -> dict[str, object]:
    return {"n_max": server.draft_length, "n_min": server.draft_min, "p_min": server.draft_p_min}


def _given(keys: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in keys.items() if value is not None}


def _escaped(value: object) -> str:
    return SPECIAL_IN_A_VALUE.sub(r"\\\g<0>", str(value))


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
    cuts_long_prompts = True
    keeps_logit_bias = True
    needs_anchors = True
    foreign_tensor_types = (34, 35, 40, 42, 43)
    foreign_drafters = ("eagle3", "dflash")  # of llama.cpp's DFlash files it reads only DeepSeek's

    def fault_in_load_log(self, log: str, features: Collection[str]) -> str | None:
        # The engine says this only in its log.
        if "AVX512-VNNI" in features and "HAVE_FANCY_SIMD is NOT defined" in log:
            return (
                "the CPU has AVX512-VNNI, "
                "but the server says that its AVX-512 kernels were left out"
            )
        return None

    def steady_drafts(self, server: ServerSpec) -> dict[str, object]:
        return steadied(server)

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
        if server.speculation == "eagle3":  # it accepts the word, and then drafts nothing
            yield Option("speculation: eagle3", ())
        elif server.speculation not in (None, "none"):
            yield Option("speculation", spellings(server))
        if server.speculation_autotune:
            yield Option("speculation_autotune", (("--spec-autotune",),), speed_only=True)
        if mode := server.load_mode:
            yield Option("load_mode", (SEPARATE_LOAD_FLAGS[mode],))
        if server.checkpoint_min_step is not None:
            spelling = ("--ctx-checkpoints-interval", str(server.checkpoint_min_step))
            yield Option("checkpoint_min_step", (spelling,), speed_only=True)
        if server.repack:
            yield Option("repack", ((REPACK_FLAG,),), speed_only=True)
        if server.cache_reuse is not None:
            yield Option("cache_reuse", (), speed_only=True)
        if server.unified_kv:
            one_slot = (server.parallel or 1) == 1
            yield Option("unified_kv", (), speed_only=one_slot)
        if server.preserve_reasoning:
            yield Option("preserve_reasoning", ())
