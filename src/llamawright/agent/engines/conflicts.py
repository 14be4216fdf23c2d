"""Settings that work against each other, or against the machine or the model."""

from collections.abc import Iterator

from ..hardware.facts import Facts
from ..spec import EngineSpec, ServerSpec
from . import flags

UNQUANTISED = (None, "f32", "f16", "bf16")


def among_settings(server: ServerSpec, engine: EngineSpec) -> Iterator[str]:
    server, is_ik = flags.lifted(server), engine.name == "ik_llama.cpp"
    if server.flash_attention is False and server.cache_type_v not in UNQUANTISED:
        yield "a quantised V cache needs flash attention, which is off"
    if server.ubatch and server.ubatch > (server.batch or 2048):
        yield f"`ubatch` is cut down to `batch`, {server.batch or 2048}"
    if engine.backend == "cpu" and (server.gpu_layers or server.cpu_moe_layers):
        yield "layers are placed on a GPU, but `engine.backend` is cpu"
    if is_ik and server.repack and engine.backend != "cpu" and (server.cpu_moe_layers or server.override_tensors):
        yield "`repack` slows prompts when experts are split between the CPU and a GPU"
    if is_ik and server.repack and "mmap" in (server.load_mode or ""):
        yield "`repack` turns mapping off, whatever `load_mode` says"
    if (server.parallel or 1) > 1 and server.context and (is_ik or not server.unified_kv):
        each = server.context // (server.parallel or 1)
        yield f"`context` is divided among the `parallel` slots, so a request gets {each} tokens"
    if server.cache_reuse and server.mmproj:
        yield "`cache_reuse` is switched off by `mmproj`"
    if server.draft and server.speculating not in ("draft", "mtp"):
        yield "the `draft` model is not used with that `speculation`"


def with_the_host(server: ServerSpec, facts: Facts, trained_context: int) -> Iterator[str]:
    server = flags.lifted(server)
    for name, count in (("threads", server.threads), ("batch_threads", server.batch_threads)):
        if count and count > facts.cores.logical:
            yield f"`{name}` is {count}, and the host has {facts.cores.logical}: threads that wait slow all the others"
    if server.context and server.context // (server.parallel or 1) > trained_context > 0:
        yield f"`context` is longer than the {trained_context} tokens that the model was trained on"
