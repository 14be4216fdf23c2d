"""Settings that work against each other, or against the machine or the model."""

from collections.abc import Iterator
from dataclasses import replace

from ..hardware.facts import Facts
from ..spec import SEPARATE_HEADS, EngineSpec, ServerSpec
from . import defaults, engine_named, flags
from .engine import USUAL_BATCH
from .ik_llama_cpp import IkLlamaCpp
from .llama_cpp import CUDA_ATTENTION_TYPES

UNQUANTISED = (None, "f32", "f16", "bf16")
NO_PARALLEL_SPECULATION = (
    "today's ik_llama.cpp does not start with `speculation` and `parallel` above 1"
)


def refusals(server: ServerSpec, engine: EngineSpec) -> Iterator[str]:
    """Yield each reason why the engine would not start with these settings."""
    server = flags.lifted(server)
    for option in engine_named(engine.name).server_options(server):
        if not option.spellings and not option.speed_only:
            yield f"this engine has no flag for `{option.setting}`"
    if engine.name != IkLlamaCpp.name:
        return
    if server.kind == "reranking":
        yield "ik_llama.cpp cannot serve `kind: reranking`"
    if server.mmproj and server.draft and defaults.uses_draft(server):
        yield "ik_llama.cpp does not start with both `mmproj` and a `draft` model"
    if server.lookup_first and server.speculating in SEPARATE_HEADS:
        yield f"ik_llama.cpp has no `lookup_first` before `speculation: {server.speculating}`"
    if _speculates_in_several_slots(server) and not (engine.source or engine.ref):
        yield NO_PARALLEL_SPECULATION


def can_draft(server: ServerSpec, engine: EngineSpec, layout: str) -> bool:
    """Whether the engine would start with a `draft` file of that layout, and then use it."""
    if layout in engine_named(engine.name).foreign_drafters:
        return False
    if engine.name == IkLlamaCpp.name and (flags.lifted(server).parallel or 1) > 1:
        return False
    without = replace(server, draft=(), speculation=None, lookup_first=None)
    return set(refusals(server, engine)) <= set(refusals(without, engine))


def among_settings(server: ServerSpec, engine: EngineSpec) -> Iterator[str]:
    """Yield a remark on each setting that another one defeats."""
    server = flags.lifted(server)
    is_ik = engine.name == IkLlamaCpp.name
    batch = server.batch or USUAL_BATCH
    slots = server.parallel or 1
    weights_split = engine.backend != "cpu" and (server.cpu_moe_layers or server.override_tensors)
    if server.flash_attention is False and server.cache_type_v not in UNQUANTISED:
        yield "a quantised V cache needs flash attention, which is off"
    if server.ubatch and server.ubatch > batch:
        yield f"`ubatch` is cut down to `batch`, {batch}"
    if engine.backend == "cpu" and (server.gpu_layers or server.cpu_moe_layers):
        yield "layers are placed on a GPU, but `engine.backend` is cpu"
    if is_ik and server.repack and weights_split:
        yield "`repack` slows prompts when experts are split between the CPU and a GPU"
    if is_ik and server.repack and "mmap" in (server.load_mode or ""):
        yield "`repack` turns mapping off, whatever `load_mode` says"
    if slots > 1 and server.context and (is_ik or not server.unified_kv):
        tokens = server.context // slots
        yield f"`context` is divided among the `parallel` slots, so a request gets {tokens} tokens"
    if server.cache_reuse and server.mmproj:
        yield "`cache_reuse` is switched off by `mmproj`"
    if server.draft and not server.drafts_with_a_model:
        yield "the `draft` model is not used with that `speculation`"
    if server.lookup_first and not server.drafts_with_a_model:
        yield "`lookup_first` has no effect unless `speculation` drafts with a model"
    if server.suffix_corpus and server.looking_up != "suffix":
        yield "`suffix_corpus` has no effect without suffix speculation"
    if server.reasoning == "off" and server.reasoning_budget:
        yield "`reasoning_budget` has no effect with `reasoning: off`"
    if server.reasoning and "enable_thinking" in (server.chat_template_kwargs or ""):
        yield "`reasoning` overrides `enable_thinking` in `chat_template_kwargs`"
    if is_ik:
        yield from _on_ik(server, engine)
    elif engine.backend in ("cuda", "hip") and server.flash_attention is not False:
        for cache_type in sorted({server.cache_type_k or "f16", server.cache_type_v or "f16"}):
            if cache_type not in (*CUDA_ATTENTION_TYPES, "f32"):
                yield f"flash attention leaves the GPU with a cache of type {cache_type}"
    for option in engine_named(engine.name).server_options(server):
        if not option.spellings and option.speed_only:
            yield f"this engine has no `{option.setting}`, so it is left out"


def _on_ik(server: ServerSpec, engine: EngineSpec) -> Iterator[str]:
    if server.speculating == "mtp" and (server.parallel or 1) > 1:
        yield "ik_llama.cpp drops MTP when `parallel` is above 1"
    if _speculates_in_several_slots(server) and (engine.source or engine.ref):
        yield NO_PARALLEL_SPECULATION  # which an older tree does
    if server.mmproj and server.looking_up:
        yield "ik_llama.cpp drops n-gram `speculation` beside `mmproj`, and suffix too"
    if server.speculation_autotune and server.draft_length:
        yield "`draft_length` overrides what `speculation_autotune` picks"


def _speculates_in_several_slots(server: ServerSpec) -> bool:
    keeps_a_stage = bool(server.looking_up) or server.speculating not in (None, "mtp")
    return keeps_a_stage and (server.parallel or 1) > 1


def with_the_host(server: ServerSpec, facts: Facts, trained_context: int) -> Iterator[str]:
    """Yield a remark on each setting that asks more than the machine or the model has."""
    server = flags.lifted(server)
    for name, count in (("threads", server.threads), ("batch_threads", server.batch_threads)):
        if count and count > facts.cores.logical:
            yield (
                f"`{name}` is {count}, and the host has {facts.cores.logical}: "
                "threads that wait slow all the others"
            )
    slots = server.parallel or 1
    if server.context and server.context // slots > trained_context > 0:
        yield (
            f"`context` is longer than the {trained_context} tokens that the model was trained on: "
            f"llama.cpp caps each request at {trained_context} all the same, "
            "and on ik_llama.cpp answers get worse beyond that"
        )
