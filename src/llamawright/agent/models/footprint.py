"""The memory that a server will take, and where its weights will lie. Nothing here does I/O."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..engines.engine import USUAL_UBATCH
from ..engines.flags import ALL_LAYERS
from ..spec import Role, ServerSpec
from ..system.files import MIB
from .shape import Shape

IK = "ik_llama.cpp"
USUAL_SLOTS = {"llama.cpp": 4, IK: 1}
SHORTEST_FITTED_CONTEXT = 4096
FEWEST_CHECKPOINTS = 2  # if unset, there are more only as memory allows
LARGEST_LOADED_TABLE = 4096 * MIB
CELL_STEP = 256  # a cache holds a multiple of this many tokens
F32_BYTES = 4
F16_BYTES = 2
PROGRAM = {"llama.cpp": 42 * MIB, IK: 52 * MIB}  # code, vocabulary and the like
VRAM_FOR_THE_DRIVER = 1024 * MIB
REPACKED_TYPES = (2, 12, 20, 39)  # by llama.cpp with AVX2: Q4_0, Q4_K, IQ4_NL and MXFP4
Shapes = Mapping[Role, Shape]


@dataclass(frozen=True)
class Footprint:
    """The bytes that a server takes."""

    weights: int
    cache: int  # KV, and recurrent state
    compute: int  # with the program itself
    companions: int  # the draft model and the projector
    checkpoints: int = 0  # which stay in RAM, wherever the cache is
    untouched: int = 0  # reserved, which costs no RAM but takes its room on a card

    @property
    def total(self) -> int:
        return self.weights + self.cache + self.compute + self.companions + self.checkpoints


@dataclass(frozen=True)
class Placement:
    """The settings that divide a model between the GPU and the CPU, and the bytes on the GPU."""

    gpu_layers: int
    cpu_moe_layers: int | None
    weights_on_gpu: int
    on_gpu: int  # with their caches and buffers


def footprint(shapes: Shapes, server: ServerSpec, engine: str) -> Footprint:
    """Estimate the memory that a server takes with these models."""
    shape = shapes["model"]
    context = _context_of(shape, server, engine)
    companions = sum(companion.size for role, companion in shapes.items() if role != "model")
    if draft := shapes.get("draft"):
        with_plain_cache = replace(server, cache_type_k=None, cache_type_v=None)
        companions += cache_bytes(draft, with_plain_cache, engine, context)
    weights = shape.size + locked_twice(shape, server, engine)
    mapped = server.load_mode in (None, "mmap") and not (engine == IK and server.repack)
    if mapped:
        weights -= shape.lookup_bytes  # rows that no token needs stay on the disk
    elif engine != IK and not {"-lzm", "--lazy-mode"} & set(server.args):
        weights -= _lazily_read_bytes(shape)
    checkpoints = FEWEST_CHECKPOINTS if server.checkpoints is None else server.checkpoints
    return Footprint(
        weights=weights,
        cache=cache_bytes(shape, server, engine, context),
        compute=_compute_bytes(shape, server, engine, context),
        companions=companions,
        checkpoints=checkpoints * checkpoint_bytes(shape, server, engine),
        untouched=_logits_bytes(shape, server, context) if engine == IK else 0,
    )


def cache_bytes(shape: Shape, server: ServerSpec, engine: str, context: int) -> int:
    """Return the size of the KV cache and the recurrent state, for all slots together."""
    causal = shape.header.metadata.get(f"{shape.architecture}.attention.causal")
    if server.kind != "chat" and causal is False:
        return 0
    slots = server.parallel or USUAL_SLOTS[engine]
    cells = _padded(context)
    window_cells = cells
    if _keeps_only_the_window(server, engine):
        pools = slots if server.parallel and not server.unified_kv else 1
        pool_cells = _padded(shape.window * slots // pools + (server.ubatch or USUAL_UBATCH))
        window_cells = min(cells, pools * pool_cells)
    attention = shape.cache_bytes(cells, window_cells, server.cache_type_k, server.cache_type_v)
    return attention + slots * shape.recurrent_bytes


def checkpoint_bytes(shape: Shape, server: ServerSpec, engine: str) -> int:
    """Return the size of one checkpoint in every slot: a copy of what cannot be wound back."""
    if server.kind != "chat":
        return 0
    size = shape.recurrent_bytes
    if _keeps_only_the_window(server, engine):
        window = min(shape.window, _context_of(shape, server, engine))
        size += shape.cache_bytes(0, window, server.cache_type_k, server.cache_type_v)
    return size * (server.parallel or USUAL_SLOTS[engine])


def locked_twice(shape: Shape, server: ServerSpec, engine: str) -> int:
    """Return the bytes of weights that are locked in memory both as read and as repacked.

    llama.cpp keeps the originals of what it repacks mapped. The kernel can take them back, unless
    they are locked.
    """
    locks_both = engine != IK and server.load_mode == "mmap+mlock" and server.repack is not False
    return sum(shape.header.types[kind] for kind in REPACKED_TYPES) if locks_both else 0


def mapped_bytes(shape: Shape, server: ServerSpec, engine: str) -> int:
    """Return the bytes of weights that are used where they lie in the file, which servers share."""
    if "mmap" not in (server.load_mode or "mmap") or (engine == IK and server.repack):
        return 0
    if engine == IK or server.repack is False:
        return shape.size
    return shape.size - sum(shape.header.types[kind] for kind in REPACKED_TYPES)


def longest_context(shapes: Shapes, server: ServerSpec, engine: str, room: int) -> int:
    """Find the longest context with which the server fits in `room` bytes, by bisection."""
    trained_context = shapes["model"].trained_context
    low = 0
    high = math.ceil(trained_context / CELL_STEP)
    while low < high:
        middle = (low + high + 1) // 2
        needs = footprint(shapes, replace(server, context=middle * CELL_STEP), engine)
        if needs.total <= room:
            low = middle
        else:
            high = middle - 1
    return min(low * CELL_STEP, trained_context)


def place(shape: Shape, needs: Footprint, vram: int) -> Placement:
    """Put as much of a model on the GPU as fits.

    Experts leave the card first, since a token reads few of them. Then whole layers do.
    """
    layers = shape.layers or 1
    weights = shape.size - shape.lookup_bytes
    fixed = needs.compute + needs.companions
    room = vram - VRAM_FOR_THE_DRIVER - fixed - needs.untouched
    excess = weights + needs.cache - room
    if excess <= shape.expert_bytes:
        cpu_moe_layers = None
        if excess > 0:
            cpu_moe_layers = math.ceil(layers * excess / shape.expert_bytes)
            weights -= shape.expert_bytes * cpu_moe_layers // layers
        return Placement(
            gpu_layers=ALL_LAYERS,
            cpu_moe_layers=cpu_moe_layers,
            weights_on_gpu=weights,
            on_gpu=weights + needs.cache + fixed,
        )
    weights -= shape.expert_bytes
    in_layers = weights + needs.cache
    gpu_layers = max(0, room * layers // (in_layers or 1))
    on_gpu = 0
    if gpu_layers:
        on_gpu = fixed + in_layers * gpu_layers // layers
    return Placement(
        gpu_layers=gpu_layers,
        cpu_moe_layers=layers if shape.expert_bytes else None,
        weights_on_gpu=weights * gpu_layers // layers,
        on_gpu=on_gpu,
    )


def _context_of(shape: Shape, server: ServerSpec, engine: str) -> int:
    """Return the context to allow for.

    Unset or 0, it is the model's whole context. If unset, llama.cpp shortens that to what fits.
    """
    if server.context is None and engine != IK:
        return min(shape.trained_context, SHORTEST_FITTED_CONTEXT)
    return server.context or shape.trained_context


def _lazily_read_bytes(shape: Shape) -> int:
    """Return the size of a table that llama.cpp neither loads nor locks, whatever it is told."""
    table = shape.header.tensors.get("per_layer_token_embd.weight", 0)
    return table if table > LARGEST_LOADED_TABLE else 0


def _keeps_only_the_window(server: ServerSpec, engine: str) -> bool:
    """Whether a layer with a sliding window caches that window, and not the whole context."""
    if engine == IK:
        return "--swa-compress" in server.args
    return "--swa-full" not in server.args


def _compute_bytes(shape: Shape, server: ServerSpec, engine: str, context: int) -> int:
    """Estimate the program and its buffers for one run of the graph."""
    tokens = min(server.ubatch or USUAL_UBATCH, context)
    width = shape.number("embedding_length")
    expert_width = max(shape.number("expert_feed_forward_length"), width)
    all_experts_width = shape.number("expert_used_count") * expert_width
    feed_forward_width = max(shape.number("feed_forward_length"), all_experts_width)
    activations = F32_BYTES * (4 * width + 3 * feed_forward_width)
    if server.flash_attention is False:
        attention = context * F32_BYTES * shape.heads()  # every head's scores
    else:
        attention = context * F16_BYTES  # only the mask
    return PROGRAM[engine] + tokens * (activations + attention)


def _logits_bytes(shape: Shape, server: ServerSpec, context: int) -> int:
    """Return what ik_llama.cpp reserves for a batch in which every token has an output."""
    *_, vocabulary = shape.header.lengths.get("token_embd.weight", (0,))
    return min(server.ubatch or USUAL_UBATCH, context) * vocabulary * F32_BYTES


def _padded(cells: int) -> int:
    return math.ceil(cells / CELL_STEP) * CELL_STEP
