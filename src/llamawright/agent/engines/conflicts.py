"""Settings that work against each other, or against the machine or the model."""

from collections.abc import Iterator

from ..hardware.facts import Facts
from ..spec import EngineSpec, ServerSpec
from . import flags
from .engine import USUAL_BATCH
from .ik_llama_cpp import IkLlamaCpp

UNQUANTISED = (None, "f32", "f16", "bf16")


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
    if server.draft and server.speculating not in ("draft", "mtp"):
        yield "the `draft` model is not used with that `speculation`"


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
        yield f"`context` is longer than the {trained_context} tokens that the model was trained on"
