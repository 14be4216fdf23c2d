"""The memory that a server will take, and where its weights will lie. Nothing here does I/O."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..engines.flags import ALL_LAYERS
from ..spec import Role, ServerSpec
from ..system.files import MIB
from .shape import Shape

IK = "ik_llama.cpp"
USUAL_UBATCH, USUAL_SLOTS, SHORTEST_FITTED_CONTEXT, CELL_STEP = 512, 4, 4096, 256
PROGRAM = {"llama.cpp": 42 * MIB, IK: 52 * MIB}  # code, vocabulary and the like
VRAM_FOR_THE_DRIVER = 1024 * MIB
REPACKED_TYPES = (2, 12, 20, 39)  # by llama.cpp with AVX2: Q4_0, Q4_K, IQ4_NL and MXFP4
Shapes = Mapping[Role, Shape]


@dataclass(frozen=True)
class Footprint:
    weights: int
    cache: int  # KV, and recurrent state
    compute: int  # with the program itself
    companions: int  # the draft model and the projector

    @property
    def total(self) -> int:
        return self.weights + self.cache + self.compute + self.companions


@dataclass(frozen=True)
class Placement:
    gpu_layers: int
    cpu_moe_layers: int | None
    weights_on_gpu: int
    on_gpu: int  # with their caches and buffers


def context_of(shape: Shape, server: ServerSpec, engine: str) -> int:
    """Left unset it is the model's whole context, which llama.cpp shortens to what fits."""
    shortened = min(shape.trained_context, SHORTEST_FITTED_CONTEXT) if engine != IK and server.context is None else 0
    return server.context or shortened or shape.trained_context


def cache_bytes(shape: Shape, server: ServerSpec, engine: str, context: int) -> int:
    if server.kind != "chat" and shape.header.metadata.get(f"{shape.architecture}.attention.causal") is False:
        return 0
    slots, cells = server.parallel or (1 if engine == IK else USUAL_SLOTS), _padded(context)
    compressed = "--swa-compress" in server.args if engine == IK else "--swa-full" not in server.args
    pools = slots if server.parallel and not server.unified_kv else 1
    windows = pools * _padded(shape.window * slots // pools + (server.ubatch or USUAL_UBATCH))
    attention = shape.cache_bytes(
        cells, min(cells, windows) if compressed else cells, server.cache_type_k, server.cache_type_v
    )
    return attention + slots * shape.recurrent_bytes


def footprint(shapes: Shapes, server: ServerSpec, engine: str) -> Footprint:
    shape, context = shapes["model"], context_of(shapes["model"], server, engine)
    companions = sum(each.size for role, each in shapes.items() if role != "model")
    if draft := shapes.get("draft"):
        companions += cache_bytes(draft, replace(server, cache_type_k=None, cache_type_v=None), engine, context)
    mapped = server.load_mode in (None, "mmap") and not (engine == IK and server.repack)
    weights = shape.size - (shape.lookup_bytes if mapped else 0)  # rows that no token needs stay on the disk
    weights += locked_twice(shape, server, engine)
    return Footprint(
        weights, cache_bytes(shape, server, engine, context), _compute(shape, server, engine, context), companions
    )


def locked_twice(shape: Shape, server: ServerSpec, engine: str) -> int:
    """llama.cpp keeps the originals of what it repacks mapped. The kernel can take them back, unless locked."""
    locks_both = engine != IK and server.load_mode == "mmap+mlock" and server.repack is not False
    return sum(shape.header.types[kind] for kind in REPACKED_TYPES) if locks_both else 0


def longest_context(shapes: Shapes, server: ServerSpec, engine: str, room: int) -> int:
    low, high = 0, math.ceil(shapes["model"].trained_context / CELL_STEP)
    while low < high:
        middle = (low + high + 1) // 2
        fits = footprint(shapes, replace(server, context=middle * CELL_STEP), engine).total <= room
        low, high = (middle, high) if fits else (low, middle - 1)
    return min(low * CELL_STEP, shapes["model"].trained_context)


def place(shape: Shape, needs: Footprint, vram: int) -> Placement:
    """Experts leave the card first, since a token reads few of them. Then whole layers do."""
    layers, weights = shape.layers or 1, shape.size - shape.lookup_bytes
    fixed = needs.compute + needs.companions
    excess = weights + needs.cache + fixed + VRAM_FOR_THE_DRIVER - vram
    if excess <= 0:
        return Placement(ALL_LAYERS, None, weights, weights + needs.cache + fixed)
    if excess <= shape.expert_bytes:
        on_cpu = math.ceil(layers * excess / shape.expert_bytes)
        weights -= shape.expert_bytes * on_cpu // layers
        return Placement(ALL_LAYERS, on_cpu, weights, weights + needs.cache + fixed)
    weights -= shape.expert_bytes
    room = vram - VRAM_FOR_THE_DRIVER - fixed
    count = max(0, room * layers // (weights + needs.cache or 1))
    on_gpu = (weights + needs.cache) * count // layers + fixed * bool(count)
    return Placement(count, layers if shape.expert_bytes else None, weights * count // layers, on_gpu)


def _compute(shape: Shape, server: ServerSpec, engine: str, context: int) -> int:
    """The engines reserve more, for a batch in which every token has an output, but never touch it."""
    tokens, width = min(server.ubatch or USUAL_UBATCH, context), shape.number("embedding_length")
    experts = shape.number("expert_used_count") * max(shape.number("expert_feed_forward_length"), width)
    activations = 4 * (4 * width + 3 * max(shape.number("feed_forward_length"), experts))
    attention = context * (4 * shape.heads() if server.flash_attention is False else 2)  # scores, or only the mask
    return PROGRAM[engine] + tokens * (activations + attention)


def _padded(cells: int) -> int:
    return math.ceil(cells / CELL_STEP) * CELL_STEP
