"""What every engine must say about itself, and what they have in common."""

import re
import socket
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from ..errors import BadInput
from ..hardware.cpu import Cpu
from ..hardware.gpu import Gpu
from ..hardware.isa import FEATURES, Feature, features_of, names
from ..hardware.software import COMPILERS
from ..spec import EngineSpec, ServerSpec

Spelling = tuple[str, ...]  # the words of a command line that say one thing


@dataclass(frozen=True)
class Option:
    """A setting as server arguments. The first spelling that the binary accepts is used."""

    setting: str
    spellings: tuple[Spelling, ...]
    speed_only: bool = False  # leaving it out changes no answer


USUAL_BATCH = 2048  # both engines' default
USUAL_UBATCH = 512
SHARED_FLAGS = {
    "alias": "--alias",
    "context": "--ctx-size",
    "threads": "--threads",
    "batch_threads": "--threads-batch",
    "batch": "--batch-size",
    "ubatch": "--ubatch-size",
    "parallel": "--parallel",
    "chat_template_kwargs": "--chat-template-kwargs",
    "temperature": "--temp",
    "top_k": "--top-k",
    "top_p": "--top-p",
    "min_p": "--min-p",
    "presence_penalty": "--presence-penalty",
    "repeat_penalty": "--repeat-penalty",
    "gpu_layers": "--gpu-layers",
    "cpu_moe_layers": "--n-cpu-moe",
    "cache_type_k": "--cache-type-k",
    "cache_type_v": "--cache-type-v",
    "cache_ram": "--cache-ram",
    "checkpoints": "--ctx-checkpoints",
    "numa": "--numa",
    "verbosity": "--verbosity",
}
NEWER_CACHES = ("cache_ram", "checkpoints")  # an older tree has neither them nor their flags
CACHE_FLAG = re.compile(r"-ct[kv]|--cache.type|--spec-draft-type|-draft|--draft.params")
SEPARATE_LOAD_FLAGS: dict[str, Spelling] = {
    "mmap": (),
    "none": ("--no-mmap",),
    "mlock": ("--no-mmap", "--mlock"),
    "mmap+mlock": ("--mlock",),
}
# A model whose thought just breaks off may start another, in its answer.
END_OF_A_THOUGHT = "... I must answer now.\n"
# Trees with no `--reasoning` have only the template's own switch.
OLDER_REASONING: dict[str, Spelling] = {
    "on": ("--chat-template-kwargs", '{"enable_thinking": true}'),
    "off": ("--chat-template-kwargs", '{"enable_thinking": false}'),
    "auto": (),
}


def on_off(value: object) -> str:
    return "ON" if value else "OFF"


def cache_pairs(servers: Collection[ServerSpec]) -> set[tuple[str, str]] | None:
    """Return the pairs of K and V cache types in use, or None if `args` may name any."""
    if any(CACHE_FLAG.match(word) for server in servers for word in server.args):
        return None
    return {(server.cache_type_k or "f16", server.cache_type_v or "f16") for server in servers}


class Engine(ABC):
    """How to build one engine, and how to spell a server's settings for it."""

    name: str
    upstream: str
    releases: str | None = None  # where GitHub's API lists them, if they have prebuilt archives
    release_tags: tuple[str, ...]  # the series of tags to follow by default
    memory_per_job: int  # bytes, for one compile job
    isa_options: Mapping[str, str]  # feature: CMake option
    report_names: Mapping[str, str]  # feature: its name in the binary's system-info line
    report_args: Spelling  # what makes the server print that line
    newer_options: Collection[str]  # CMake options that an older tree may lack
    needs: Mapping[str, tuple[str, ...]]  # architecture: features that it cannot run without
    foreign_tensor_types: Collection[int]  # those that only the other engine reads
    foreign_drafters: Collection[str]  # likewise, the layouts of drafting heads
    older_options: Mapping[str, str] = {}  # for older trees alone: not in a build's identity
    binds_with = socket.SO_REUSEADDR
    cuts_long_prompts = False  # to fit its context, with no error
    keeps_logit_bias = False  # a slot keeps one request's for the next, unless that has its own
    needs_anchors = False  # see `Client.anchor_slots`
    build_script = ""  # CMake code to run once the engine's targets exist

    def usable_features(self, cpu: Cpu, without: Collection[str] = ()) -> list[Feature]:
        """List the CPU's features to build with. Refuse a CPU that lacks one that is needed."""
        features = features_of(cpu, without)
        needed = self.needs.get(cpu.architecture, ())
        lacking = [name for name in needed if name not in names(features)]
        if lacking:
            fix = "Use the engine llama.cpp."
            if cpu.virtual:
                fix = (
                    "Set the VM's CPU type to `host` if its node has that, "
                    "or use the engine llama.cpp."
                )
            raise BadInput(
                f"{self.name} cannot run on this CPU ({cpu.model}): it needs {', '.join(lacking)}.",
                fix,
            )
        return features

    def require_backend(self, backend: str, cards: Collection[Gpu]) -> None:  # noqa: B027
        """Refuse a GPU that this engine cannot use."""

    def cmake_options(self, spec: EngineSpec, cpu: Cpu, features: list[Feature]) -> dict[str, str]:
        """Return the CMake options that build this engine for that CPU."""
        # Every feature is given as ON or OFF: with NATIVE off, several default to ON.
        isa = {
            self.isa_options[feature.name]: on_off(feature in features)
            for feature in FEATURES[cpu.architecture]
            if feature.name in self.isa_options
        }
        options = {
            "CMAKE_BUILD_TYPE": "Release",
            "BUILD_SHARED_LIBS": "OFF",  # a kept build must not load libraries from the next one
            "LLAMA_BUILD_TESTS": "OFF",
            "GGML_NATIVE": "OFF",
            **isa,
            "GGML_CUDA": on_off(spec.backend == "cuda"),
        }
        if spec.backend in ("hip", "vulkan"):
            options[f"GGML_{spec.backend.upper()}"] = "ON"
        if spec.lto:
            options["GGML_LTO"] = "ON"
        if spec.compiler in COMPILERS:
            options["CMAKE_C_COMPILER"], options["CMAKE_CXX_COMPILER"] = COMPILERS[spec.compiler]
        return options | self._own_cmake_options(spec, cpu, features)

    def server_options(self, server: ServerSpec) -> Iterator[Option]:
        """Yield the options for a server's settings, other than its `args`."""
        for name, flag in SHARED_FLAGS.items():
            if (value := getattr(server, name)) is not None:
                yield Option(name, ((flag, str(value)),), speed_only=name in NEWER_CACHES)
        if server.kind != "chat":
            kind_flag = "--embeddings" if server.kind == "embedding" else "--reranking"
            yield Option("kind", ((kind_flag,),))
        if mode := server.reasoning:
            yield Option("reasoning", (("--reasoning", mode), OLDER_REASONING[mode]))
        if server.reasoning_budget is not None:
            budget: Spelling = ("--reasoning-budget", str(server.reasoning_budget))
            if server.reasoning_budget:  # a tree that lacks this flag would ignore the budget
                budget += ("--reasoning-budget-message", END_OF_A_THOUGHT)
            yield Option("reasoning_budget", (budget,))
        if server.flash_attention:
            yield Option("flash_attention", (("--flash-attn", "on"), ("--flash-attn",)))
        elif server.flash_attention is not None:
            yield Option("flash_attention", (("--flash-attn", "off"), ()))
        if server.override_tensors:
            placements = ",".join(server.override_tensors)
            yield Option("override_tensors", (("--override-tensor", placements),))
        if server.jinja:
            yield Option("jinja", (("--jinja",),))
        else:
            yield Option("jinja", (("--no-jinja",), ()))
        if not server.warmup:
            yield Option("warmup", (("--no-warmup",),), speed_only=True)
        if server.metrics:
            yield Option("metrics", (("--metrics",),))
        yield from self._own_server_options(server)

    def steady_drafts(self, server: ServerSpec) -> dict[str, object]:
        """Return what a request must say, for nothing that the server has learnt to speed it."""
        return {}

    def knows_tensor_type(self, number: int) -> bool:
        return number not in self.foreign_tensor_types

    def fault_in_load_log(self, log: str, features: Collection[str]) -> str | None:
        """Describe any sign in a server's log that it is not using the CPU as it should."""
        return None

    def leaner_build_options(self, servers: Collection[ServerSpec]) -> dict[str, str]:
        """Return CMake options that leave out code that these servers never run."""
        return {}

    @abstractmethod
    def cuda_cache_options(self, cache_types: Collection[tuple[str, str]] | None) -> dict[str, str]:
        """Return the CMake options that CUDA's flash attention needs for these K and V types."""

    @abstractmethod
    def _own_cmake_options(
        self, spec: EngineSpec, cpu: Cpu, features: list[Feature]
    ) -> dict[str, str]:
        """Return the CMake options that only this engine has."""

    @abstractmethod
    def _own_server_options(self, server: ServerSpec) -> Iterator[Option]:
        """Yield the options for the settings that each engine spells in its own way."""
