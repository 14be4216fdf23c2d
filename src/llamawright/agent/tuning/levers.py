"""What can be changed, and the values worth trying.

A new lever is a function and an entry in `LEVERS`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ..candidates.overlay import NAME
from ..engines import ENGINES, engine_named
from ..engines.engine import USUAL_BATCH, USUAL_UBATCH
from ..engines.ik_llama_cpp import IkLlamaCpp
from ..hardware.facts import Facts
from ..hardware.gpu import cards_for
from ..models.shape import Shape
from ..spec import EngineSpec, ServerSpec
from ..tuning_records import Values

LONGEST_DRAFT = 64
FIRST_NGRAM_LOOKUPS = {"ngram-simple": 2, "ngram-mod": 3}
VRAM_FOR_WEIGHTS = 0.8  # a share of the whole
RAM_FOR_WEIGHTS = 0.7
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


@dataclass(frozen=True)
class Situation:
    """The best set-up so far, with every default filled in."""

    settings: ServerSpec
    engine: EngineSpec
    facts: Facts
    shape: Shape
    lossy: bool = False
    other_models: tuple[str, ...] = ()

    @property
    def is_ik(self) -> bool:
        return self.engine.name == IkLlamaCpp.name

    @property
    def fits_unmapped(self) -> bool:
        """Whether the weights fit in memory when they are read whole, and not mapped."""
        return (
            self.engine.backend != "cpu"
            or self.shape.size < self.facts.memory.total * RAM_FOR_WEIGHTS
        )


@dataclass(frozen=True)
class Lever:
    """One thing that tuning can change, and what it is expected to gain."""

    name: str
    # Asked again after each change that is kept, so offering a value's neighbours finds the best.
    changes: Callable[[Situation], list[Values]]
    prompt_gain: float  # expected, in percent
    generation_gain: float
    flags: str = ""  # in `args`, any of these overrides the lever
    lossy: bool = False
    involves: tuple[str, ...] = ()  # skipping one of these levers skips this one

    def expected_gain(self, prompt_share: float) -> float:
        """Weigh the two gains for work that spends that share of its time on prompts."""
        return self.prompt_gain * prompt_share + self.generation_gain * (1 - prompt_share)


def _engine(now: Situation) -> list[Values]:
    current = engine_named(now.engine.name)
    return [{NAME: name} for name, engine in ENGINES.items() if engine is not current]


def _speculation(now: Situation) -> list[Values]:
    """Offer each other kind of speculation, the most promising first."""
    # The engines' own lengths suit a GPU. A CPU pays for each guess, and short answers repeat only
    # short runs.
    length = 4 if now.engine.backend == "cpu" else 16
    changes: list[Values] = []
    if now.shape.mtp_layers or now.settings.speculation == "mtp":
        changes.append({"speculation": "mtp", "draft_length": 2})
    elif now.settings.draft:
        changes.append({"speculation": "draft", "draft_length": length})
    for kind, lookup in FIRST_NGRAM_LOOKUPS.items():
        changes.append({"speculation": kind, "ngram_lookup": lookup, "draft_length": length})
    if now.settings.speculating:
        changes.append({"speculation": "none"})
    return [change for change in changes if change["speculation"] != now.settings.speculating]


def _other_engine_speculating(now: Situation) -> list[Values]:
    """Offer the other engine and speculation as one change.

    Checking guesses is a small batch, whose cost differs far more between the engines than a single
    token's does.
    """
    if now.settings.speculating:
        return []
    speculation = _speculation(now)[0]
    return [engine | speculation for engine in _engine(now)]


def _lengths(now: Situation) -> list[Values]:
    """Offer the neighbours of speculation's lengths, or a few values where they are unset."""
    kind = now.settings.speculating
    if not kind:
        return []
    changes: list[Values] = []
    if kind.startswith("ngram"):
        lookup = now.settings.ngram_lookup
        lookups = (lookup - 1, lookup + 1) if lookup else (3, 6)
        changes += [{"ngram_lookup": tokens} for tokens in lookups if tokens]
    length = now.settings.draft_length
    lengths = (length * 2, length // 2) if length else (2, 4, 8)
    changes += [{"draft_length": tokens} for tokens in lengths if 0 < tokens <= LONGEST_DRAFT]
    return changes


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
    return [{"repack": not repacking}] if repacking or now.fits_unmapped else []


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
    Lever(
        "placement",
        _placement,
        prompt_gain=200,
        generation_gain=200,
        flags="-ngl --gpu-layers --n-gpu-layers -ncmoe --n-cpu-moe -cmoe --cpu-moe",
    ),
    Lever("engine", _engine, prompt_gain=100, generation_gain=60),
    Lever("model", _model, prompt_gain=50, generation_gain=50, lossy=True),
    Lever("speculation", _speculation, prompt_gain=0, generation_gain=40, flags="--spec-type -mtp"),
    Lever(
        "speculation",
        _other_engine_speculating,
        prompt_gain=0,
        generation_gain=30,
        flags="--spec-type -mtp",
        involves=("engine",),
    ),
    Lever(
        "draft-length",
        _lengths,
        prompt_gain=0,
        generation_gain=20,
        flags="--draft-max --spec-draft-n-max",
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
    ),
    Lever("prompt-cache", _prompt_cache, prompt_gain=8, generation_gain=1, flags="--cache-reuse"),
    Lever("compiler", _compiler, prompt_gain=1, generation_gain=1),
    Lever("openblas", _openblas, prompt_gain=1, generation_gain=0),
    Lever("lto", _lto, prompt_gain=0.1, generation_gain=0.1),
)
LEVER_NAMES = tuple(dict.fromkeys(lever.name for lever in LEVERS))
