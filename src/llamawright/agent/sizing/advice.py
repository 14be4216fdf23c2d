"""Which quantisation, KV type and runtime suit a host. Nothing here does I/O."""

from collections.abc import Sequence
from dataclasses import replace

from ..engines import ENGINES, flags
from ..models import footprint
from ..models.shape import Shape
from ..spec import CacheType
from ..spec.answers import Choice, Fit
from ..system.files import MIB
from .room import USUAL_PROMPT_CACHE, MemoryDemand, Room

SHARE_OF_BANDWIDTH = 0.63  # what generation reached in docs/performance.md
GPU_BANDWIDTH = 300e9  # a mid-range card's
READING_SPEED = 8  # tokens a second
FEWEST_GOOD_BITS = 4.0
MOST_USEFUL_BITS = 7.0
USUAL_DEPTH = 1024  # tokens already in the context


def assess(
    name: str, source: str, demand: MemoryDemand, room: Room, bandwidth: float | None
) -> Choice:
    """Work out how a model would fit, and how fast it would generate.

    `bandwidth` is the memory's, in bytes a second, where it is known.
    """
    shape = demand.shapes["model"]
    demand, cache_type = _with_best_cache_type(demand, room)
    needs = demand.needs
    ram_left = room.ram_left_by(demand)
    placement = room.placement(demand)
    on_gpu = placement.weights_on_gpu if placement else 0
    on_cpu = shape.size - shape.lookup_bytes - on_gpu
    fits = _fit(ram_left, on_gpu, on_cpu)
    speed = None if fits == "no" else _speed(shape, cache_type, on_gpu, on_cpu, bandwidth)
    space = room.ram + max(0, room.vram - footprint.VRAM_FOR_THE_DRIVER)
    longest = footprint.longest_context(demand.shapes, demand.in_effect, demand.engine_name, space)
    return Choice(
        name=name,
        source=source,
        bits=8 * shape.size / (shape.header.parameters or 1),
        weights=needs.weights,
        cache=needs.cache,
        compute=needs.compute + needs.checkpoints,
        companions=needs.companions,
        prompt_cache=min(max(0, ram_left) // 2, USUAL_PROMPT_CACHE * MIB),
        cache_type=cache_type,
        fits=fits,
        longest_context=longest,
        speed=speed,
        engines=_engines_that_read(shape),
    )


def best(choices: Sequence[Choice]) -> tuple[Choice, str] | None:
    """Pick the choice to recommend, and say why. None if nothing fits."""
    fitting = [choice for choice in choices if choice.fits != "no"]
    if not fitting:
        return None
    fitting.sort(key=lambda choice: choice.bits)
    good = [choice for choice in fitting if choice.bits >= FEWEST_GOOD_BITS]
    if not good:
        why = "it is the largest that fits; below 4 bits, a smaller model is often better"
        return fitting[-1], why
    useful = [choice for choice in good if choice.bits <= MOST_USEFUL_BITS] or good[:1]
    if whole := [choice for choice in useful if choice.fits == "gpu"]:
        return whole[-1], "it is the most exact that lies whole on the GPU"
    if quick := [choice for choice in useful if not choice.speed or choice.speed >= READING_SPEED]:
        return quick[-1], "it is the most exact that keeps up with reading; more bits gain little"
    # A CPU unpacks the IQ types more slowly.
    simple = [choice for choice in useful if "IQ" not in choice.name.upper()]
    return (simple or useful)[0], "it is the fastest with 4 bits or more"


def runtime_for(choice: Choice, concurrent: bool, usable: Sequence[str]) -> tuple[str, str]:
    """Name the runtime to recommend, and say why. `usable` are the engines that run on the host."""
    if choice.fits == "gpu" and concurrent:
        why = "all of it fits on the GPU and requests come at once; they want their own format"
        return "vLLM or SGLang", why
    usable_here = [name for name in choice.engines if name in usable]
    engines = usable_here or list(choice.engines) or ["llama.cpp"]
    if choice.fits == "gpu" or len(engines) == 1:
        return engines[0], "it runs this model on this hardware"
    why = (
        "the CPU does some of the work, where it is often faster; "
        "llama.cpp has new architectures first"
    )
    return "ik_llama.cpp", why


def _with_best_cache_type(demand: MemoryDemand, room: Room) -> tuple[MemoryDemand, CacheType]:
    """Give a demand the cache type that its settings name, or else f16 if that fits, or q8_0."""
    settings = flags.lifted(demand.settings)
    kinds: list[CacheType] = [settings.cache_type_k] if settings.cache_type_k else ["f16", "q8_0"]
    for kind in kinds:
        with_kind = replace(settings, cache_type_k=kind, cache_type_v=settings.cache_type_v or kind)
        demand = replace(demand, settings=with_kind)
        if room.ram_left_by(demand) >= 0:
            break
    return demand, kind


def _fit(ram_left: int, on_gpu: int, on_cpu: int) -> Fit:
    if ram_left < 0:
        return "no"
    if not on_gpu:
        return "ram"
    return "split" if on_cpu else "gpu"


def _speed(
    shape: Shape, cache_type: CacheType, on_gpu: int, on_cpu: int, bandwidth: float | None
) -> float | None:
    """Estimate tokens a second from the bytes that each token reads. None if it cannot be told."""
    if on_cpu and not bandwidth:
        return None
    cache_read = shape.cache_read_per_token(USUAL_DEPTH, cache_type, cache_type)
    all_read = shape.weights_read_per_token() + cache_read
    from_ram: float = all_read
    if on_gpu:
        # Experts are the first to leave the card, and only some of them are read for a token.
        experts_on_cpu = min(on_cpu, shape.expert_bytes)
        from_ram = on_cpu - experts_on_cpu * (1 - shape.experts_in_use)
    ram_seconds = from_ram / bandwidth if bandwidth else 0
    gpu_seconds = max(0, all_read - from_ram) / GPU_BANDWIDTH
    seconds = ram_seconds + gpu_seconds
    return SHARE_OF_BANDWIDTH / seconds if seconds else None


def _engines_that_read(shape: Shape) -> tuple[str, ...]:
    return tuple(
        name
        for name, engine in ENGINES.items()
        if all(engine.knows_tensor_type(kind) for kind in shape.header.types)
    )
