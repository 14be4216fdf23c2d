"""Which quantisation, KV type and runtime suit a host. Nothing here does I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ..engines import ENGINES, flags
from ..models import footprint
from ..spec import CacheType
from ..system.files import MIB
from .room import USUAL_PROMPT_CACHE, Room, Tenant

SHARE_OF_BANDWIDTH = 0.63  # what generation reached in docs/performance.md
GPU_BANDWIDTH = 300e9  # a mid-range card's
READING_SPEED = 8  # tokens a second
FEWEST_GOOD_BITS, MOST_USEFUL_BITS = 4.0, 7.0
USUAL_DEPTH = 1024
Basis = Literal["measured", "computed", "rule of thumb"]


@dataclass(frozen=True)
class Choice:
    """Sizes are in bytes, at the chosen context."""

    name: str
    source: str
    bits: float  # for each weight
    weights: int
    cache: int
    compute: int
    companions: int
    prompt_cache: int  # what it would be bounded at
    cache_type: CacheType  # the best with which it fits, or the smallest that is tried
    fits: Literal["gpu", "split", "ram", "no"]
    longest_context: int
    speed: float | None  # of generation
    engines: tuple[str, ...]  # those that read its tensor types


@dataclass(frozen=True)
class Statement:
    text: str
    basis: Basis


@dataclass
class Advice:
    context: int = 0
    choices: list[Choice] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    model: str | None = None
    cache_type: CacheType | None = None
    runtime: str | None = None
    statements: list[Statement] = field(default_factory=list)


def assess(name: str, source: str, tenant: Tenant, room: Room, bandwidth: float | None) -> Choice:
    shape, chosen = tenant.shapes["model"], flags.lifted(tenant.settings)
    kinds: list[CacheType] = [chosen.cache_type_k] if chosen.cache_type_k else ["f16", "q8_0"]
    for kind in kinds:
        tenant = replace(tenant, settings=replace(chosen, cache_type_k=kind, cache_type_v=chosen.cache_type_v or kind))
        if (left := room.ram_left_by(tenant)) >= 0:
            break
    needs, placement = tenant.needs, room.placement(tenant)
    on_gpu = placement.weights_on_gpu if placement else 0
    on_cpu = shape.size - shape.lookup_bytes - on_gpu
    # Experts are the first to leave the card, and only some of them are read for a token.
    experts_on_cpu = min(on_cpu, shape.expert_bytes)
    from_ram = on_cpu - experts_on_cpu * (1 - shape.experts_in_use)
    read = shape.weights_read_per_token() + shape.cache_read_per_token(USUAL_DEPTH, kind, kind)
    from_ram = from_ram if on_gpu else read
    seconds = (from_ram / bandwidth if bandwidth else 0) + max(0, read - from_ram) / GPU_BANDWIDTH
    space = room.ram + max(0, room.vram - footprint.VRAM_FOR_THE_DRIVER)
    return Choice(
        name=name,
        source=source,
        bits=8 * shape.size / (shape.header.parameters or 1),
        weights=needs.weights,
        cache=needs.cache,
        compute=needs.compute,
        companions=needs.companions,
        prompt_cache=min(max(0, left) // 2, USUAL_PROMPT_CACHE * MIB),
        cache_type=kind,
        fits="no" if left < 0 else "ram" if not on_gpu else "split" if on_cpu else "gpu",
        longest_context=footprint.longest_context(tenant.shapes, tenant.in_effect, tenant.engine_name, space),
        speed=SHARE_OF_BANDWIDTH / seconds if seconds and left >= 0 and (bandwidth or not on_cpu) else None,
        engines=tuple(e for e, engine in ENGINES.items() if all(map(engine.knows_tensor_type, shape.header.types))),
    )


def best(choices: Sequence[Choice]) -> tuple[Choice, str] | None:
    fitting = sorted((each for each in choices if each.fits != "no"), key=lambda each: each.bits)
    good = [each for each in fitting if each.bits >= FEWEST_GOOD_BITS]
    if not good:
        why = "it is the largest that fits; below 4 bits, a smaller model is often better"
        return (fitting[-1], why) if fitting else None
    useful = [each for each in good if each.bits <= MOST_USEFUL_BITS] or good[:1]
    if whole := [each for each in useful if each.fits == "gpu"]:
        return whole[-1], "it is the most exact that lies whole on the GPU"
    if quick := [each for each in useful if (each.speed or READING_SPEED) >= READING_SPEED]:
        return quick[-1], "it is the most exact that keeps up with reading; more bits gain little"
    simple = [each for each in useful if "IQ" not in each.name.upper()]  # which a CPU unpacks more slowly
    return (simple or useful)[0], "it is the fastest with 4 bits or more"


def runtime_for(choice: Choice, concurrent: bool, usable: Sequence[str]) -> tuple[str, str]:
    engines = [name for name in choice.engines if name in usable] or list(choice.engines) or ["llama.cpp"]
    if choice.fits == "gpu" and concurrent:
        return "vLLM or SGLang", "all of it fits on the GPU and requests come at once; they want their own format"
    if choice.fits == "gpu" or len(engines) == 1:
        return engines[0], "it runs this model on this hardware"
    return (
        "ik_llama.cpp",
        "the CPU does some of the work, where it is often faster; llama.cpp has new architectures first",
    )
