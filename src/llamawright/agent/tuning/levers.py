"""What can be changed, and the values worth trying.

A new lever is a function and an entry in `LEVERS`.
"""

import math

from ..engines import ENGINES, engine_named
from ..engines.engine import USUAL_BATCH, USUAL_UBATCH
from ..generations.overlay import BACKEND, NAME
from ..hardware.gpu import cards_for
from ..models.footprint import USUAL_SLOTS
from ..store.records import Values
from . import drafters, speculation
from .situation import Lever, Situation

SPECULATION_FLAGS = "--spec-type -mtp"
VRAM_FOR_WEIGHTS = 0.8  # a share of the whole
PLACEMENT_STEPS = 16  # a step moves the layers divided by this
SMALLEST_UBATCH = 64
LARGEST_UBATCH = 8192
CACHE_REUSE_TOKENS = 32
SMALL_PROMPT_CACHE = 1024  # MiB
# Mapped weights get no huge pages. Whether memory is locked stays the user's choice.
WITH_MAPPING_SWITCHED = {
    "mmap": "none",
    "none": "mmap",
    "mlock": "mmap+mlock",
    "mmap+mlock": "mlock",
}


def _earlier(now: Situation) -> list[Values]:
    return list(now.earlier)


def _vulkan(now: Situation) -> list[Values]:
    """Offer built-in graphics, which only llama.cpp can use."""
    if not now.may_race_vulkan or now.engine.backend != "cpu":
        return []
    engine = _engine(now)[0] if now.is_ik else {}
    return [engine | {BACKEND: "vulkan"}]


def _engine(now: Situation) -> list[Values]:
    if now.may_race_vulkan and now.engine.backend == "vulkan":
        return []
    current = engine_named(now.engine.name)
    left_behind = speculation.without_the_lookup(now) if now.settings.looking_up == "suffix" else {}
    return [{NAME: name} | left_behind for name, engine in ENGINES.items() if engine is not current]


def _usual_winner(now: Situation) -> list[Values]:
    """Offer what wins on most CPUs, as one change: ik_llama.cpp with its best speculation."""
    if now.engine.backend != "cpu" or now.is_ik:
        return []
    return _other_engine_speculating(now)


def _other_engine_speculating(now: Situation) -> list[Values]:
    """Offer the other engine and speculation as one change.

    Checking guesses is a small batch, whose cost differs far more between the engines than a single
    token's does. And only ik_llama.cpp has the suffix tree.
    """
    if now.settings.drafts_with_a_model or (now.is_ik and now.settings.speculating):
        return []
    best_guesses = speculation.kinds_on(now, is_ik=not now.is_ik)[:1]
    return [engine | guess for engine in _engine(now) for guess in best_guesses]


def _slots(now: Situation) -> list[Values]:
    """Offer a slot for each request that arrives with others, and half as many.

    No request gets less context than it had.
    """
    settings = now.settings
    slots = settings.parallel or USUAL_SLOTS[engine_named(now.engine.name).name]
    shares_one_context = not now.is_ik and (settings.unified_kv or not settings.parallel)
    changes: list[Values] = []
    for count in (now.at_once, now.at_once // 2):
        if count <= 1 or count == slots:
            continue
        change: Values = {"parallel": count}
        if shares_one_context:
            change["unified_kv"] = True
        else:
            change["context"] = (settings.context or now.shape.trained_context) // slots * count
        if now.is_ik:  # which does not speculate in several slots
            change |= speculation.without_the_lookup(now)
        changes.append(change)
    return changes


def _thinking(now: Situation) -> list[Values]:
    return [] if now.settings.reasoning == "off" else [{"reasoning": "off"}]


def _placement(now: Situation) -> list[Values]:
    """Offer the division between GPU and CPU that should fit, or a step each way from this one."""
    layers = now.shape.layers
    if now.engine.backend == "cpu" or not layers:
        return []
    vram = sum(card.memory for card in cards_for(now.engine.backend, now.facts.gpus))
    excess = now.shape.size - VRAM_FOR_WEIGHTS * vram
    with_output_layer = layers + 1
    if now.shape.expert_bytes:
        key = "cpu_moe_layers"
        most = layers
        fitting = math.ceil(layers * excess / now.shape.expert_bytes)
    else:
        key = "gpu_layers"
        most = with_output_layer
        fitting = with_output_layer - math.ceil(layers * excess / now.shape.size)
    current = getattr(now.settings, key)
    if current is None:
        counts = [fitting] if excess > 0 else []
    else:
        current = min(current, with_output_layer)
        step = max(1, layers // PLACEMENT_STEPS)
        counts = [current - step, current + step]
    return [{key: min(max(count, 0), most)} for count in counts]


def _repack(now: Situation) -> list[Values]:
    repacking = now.settings.repack is not False
    # A trial does not count the seconds that repacking at load would add to each swap.
    at_load = now.fits_unmapped and not now.is_loaded_on_demand
    may_repack = at_load or now.can_load_a_repacked_copy
    return [{"repack": not repacking}] if repacking or may_repack else []


def _memory(now: Situation) -> list[Values]:
    changes: list[Values] = []
    never_mapped = now.is_ik and now.settings.repack
    if now.fits_unmapped and not never_mapped:
        changes.append({"load_mode": WITH_MAPPING_SWITCHED[now.settings.load_mode or "mmap"]})
    changes.append({"huge_pages": not now.settings.huge_pages})
    return changes


def _threads(now: Situation) -> list[Values]:
    cores = now.facts.cores
    current = now.settings.threads or cores.physical
    fewer = current - max(1, current // 4)
    counts = dict.fromkeys([cores.physical, fewer, cores.logical])
    # Unset, the prompt's threads would follow, and hide a gain in generation behind their own loss.
    held = {} if now.settings.batch_threads else {"batch_threads": current}
    return [{"threads": count} | held for count in counts if count and count != current]


def _batch_threads(now: Situation) -> list[Values]:
    cores = now.facts.cores
    current = now.settings.batch_threads or now.settings.threads or cores.physical
    counts = dict.fromkeys([cores.logical, cores.physical])
    return [{"batch_threads": count} for count in counts if count != current]


def _batches(now: Situation) -> list[Values]:
    """Offer double and half the `ubatch`, raising `batch` where it would cut that down."""
    current = now.settings.ubatch or USUAL_UBATCH
    batch = now.settings.batch or USUAL_BATCH
    changes: list[Values] = []
    is_dense_on_a_cpu = now.engine.backend == "cpu" and not now.shape.expert_bytes
    if is_dense_on_a_cpu and 0 < now.longest_prompt <= current:  # there is no batch to enlarge
        return []
    for size in (current * 2, current // 2):
        if SMALLEST_UBATCH <= size <= LARGEST_UBATCH:
            changes.append({"ubatch": size, "batch": size} if size > batch else {"ubatch": size})
    return changes


def _flash_attention(now: Situation) -> list[Values]:
    return [{"flash_attention": now.settings.flash_attention is False}]


def _numa(now: Situation) -> list[Values]:
    modes = ("distribute", "isolate") if now.facts.cores.numa_nodes > 1 else ()
    return [{"numa": mode} for mode in modes if mode != now.settings.numa]


def _prompt_cache(now: Situation) -> list[Values]:
    changes: list[Values] = []
    if not now.is_ik:
        changes.append({"cache_reuse": 0 if now.settings.cache_reuse else CACHE_REUSE_TOKENS})
    if now.settings.cache_ram == 0:
        changes.append({"cache_ram": SMALL_PROMPT_CACHE})
    return changes


def _openblas(now: Situation) -> list[Values]:
    if now.is_ik or now.engine.backend != "cpu":
        return []
    return [{"engine.openblas": not now.engine.openblas}]


def _compiler(now: Situation) -> list[Values]:
    if now.engine.backend != "cpu":
        return []
    current = now.engine.compiler or now.facts.software.compiler
    return [{"engine.compiler": "gcc" if "clang" in current else "clang"}]


def _lto(now: Situation) -> list[Values]:
    return [{"engine.lto": not now.engine.lto}] if now.engine.backend == "cpu" else []


def _cache_type(now: Situation) -> list[Values]:
    if not now.lossy:
        return []
    kinds = ("f16", "q8_0", "q6_0" if now.is_ik else "q4_0")
    current = now.settings.cache_type_k or "f16"
    return [{"cache_type_k": kind, "cache_type_v": kind} for kind in kinds if kind != current]


def _model(now: Situation) -> list[Values]:
    return [{"model": source} for source in now.other_models]


LEVERS = (
    Lever("earlier", _earlier, prompt_gain=500, generation_gain=500, is_major=True),
    Lever(
        "placement",
        _placement,
        prompt_gain=200,
        generation_gain=200,
        flags="-ngl --gpu-layers --n-gpu-layers -ncmoe --n-cpu-moe -cmoe --cpu-moe",
        is_major=True,
    ),
    Lever(
        "speculation",
        _usual_winner,
        prompt_gain=100,
        generation_gain=100,
        flags=SPECULATION_FLAGS,
        involves=("engine",),
        also_for="parsing",
        is_major=True,
    ),
    Lever(
        "engine",
        _engine,
        prompt_gain=100,
        generation_gain=60,
        also_for="long-context",
        is_major=True,
    ),
    Lever("vulkan", _vulkan, prompt_gain=90, generation_gain=10),
    Lever("model", _model, prompt_gain=50, generation_gain=50, lossy=True),
    Lever(
        "speculation",
        speculation.kinds,
        prompt_gain=0,
        generation_gain=40,
        flags=SPECULATION_FLAGS,
        also_for="parsing",
    ),
    Lever(
        "speculation",
        _other_engine_speculating,
        prompt_gain=0,
        generation_gain=35,
        flags=SPECULATION_FLAGS,
        also_for="parsing",
        involves=("engine",),
    ),
    Lever(
        "drafters",
        drafters.changes,
        prompt_gain=0,
        generation_gain=34,
        flags=f"{SPECULATION_FLAGS} -md --model-draft",
        involves=("speculation",),
    ),
    Lever(
        "drafters",
        drafters.on_the_other_engine,
        prompt_gain=0,
        generation_gain=33,
        flags=f"{SPECULATION_FLAGS} -md --model-draft",
        involves=("speculation", "engine"),
    ),
    Lever(
        "first-stage",
        speculation.first_stages,
        prompt_gain=0,
        generation_gain=30,
        flags=SPECULATION_FLAGS,
        also_for="parsing",
        involves=("speculation",),
    ),
    Lever(
        "slots",
        _slots,
        prompt_gain=0,
        generation_gain=25,
        flags="-np --parallel -c --ctx-size",
    ),
    Lever(
        "draft-length",
        speculation.lengths,
        prompt_gain=0,
        generation_gain=20,
        flags=f"--draft-max --spec-draft-n-max {SPECULATION_FLAGS}",
        also_for="parsing",
    ),
    Lever(
        "drafting",
        speculation.drafting,
        prompt_gain=0,
        generation_gain=19,
        flags=f"--draft-p-min --spec-draft-p-min {SPECULATION_FLAGS}",
        involves=("speculation",),
    ),
    Lever(
        "corpus", speculation.corpus, prompt_gain=0, generation_gain=18, involves=("speculation",)
    ),
    Lever(
        "cache-type",
        _cache_type,
        prompt_gain=15,
        generation_gain=15,
        flags="-ctk -ctv --cache-type-k --cache-type-v",
        lossy=True,
    ),
    Lever("numa", _numa, prompt_gain=15, generation_gain=15, flags="--numa"),
    Lever(
        "repack",
        _repack,
        prompt_gain=15,
        generation_gain=12,
        flags="-rtr --run-time-repack -nr --no-repack",
        also_for="long-context",
    ),
    Lever(
        "memory",
        _memory,
        prompt_gain=3,
        generation_gain=10,
        flags="--no-mmap --mlock -lm --load-mode",
    ),
    Lever("threads", _threads, prompt_gain=0, generation_gain=8, flags="-t --threads"),
    Lever(
        "batch-threads",
        _batch_threads,
        prompt_gain=8,
        generation_gain=0,
        flags="-tb --threads-batch",
    ),
    Lever(
        "flash-attention",
        _flash_attention,
        prompt_gain=6,
        generation_gain=4,
        flags="-fa --flash-attn -no-fa --no-flash-attn",
    ),
    Lever(
        "batch",
        _batches,
        prompt_gain=10,
        generation_gain=1,
        flags="-b -ub --batch-size --ubatch-size",
        also_for="long-context",
    ),
    Lever("prompt-cache", _prompt_cache, prompt_gain=8, generation_gain=1, flags="--cache-reuse"),
    Lever("compiler", _compiler, prompt_gain=1, generation_gain=1),
    Lever("openblas", _openblas, prompt_gain=1, generation_gain=0),
    Lever("lto", _lto, prompt_gain=0.1, generation_gain=0.1),
)
# It changes the answers' length, so it is measured apart from the others, on whole answers.
THINKING = Lever(
    "thinking", _thinking, prompt_gain=0, generation_gain=0, flags="-rea --reasoning", lossy=True
)
LEVER_NAMES = tuple(dict.fromkeys(lever.name for lever in (*LEVERS, THINKING)))
