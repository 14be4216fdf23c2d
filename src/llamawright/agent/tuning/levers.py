"""What can be changed, and the values worth trying. A new lever is a function and a line in `LEVERS`."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ..candidates.overlay import NAME
from ..engines import ENGINES, engine_named
from ..engines.ik_llama_cpp import IkLlamaCpp
from ..hardware.facts import Facts
from ..hardware.gpu import cards_for
from ..models.shape import Shape
from ..spec import EngineSpec, ServerSpec
from ..tuning_records import Values

LONGEST_DRAFT = 64
VRAM_FOR_WEIGHTS = 0.8
RAM_FOR_WEIGHTS = 0.7
USUAL_UBATCH = 512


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
        return self.engine.backend != "cpu" or self.shape.size < self.facts.memory.total * RAM_FOR_WEIGHTS


@dataclass(frozen=True)
class Lever:
    name: str
    # Asked again after each change that is kept, so offering the neighbours of a value climbs to the best.
    changes: Callable[[Situation], list[Values]]
    prompt_gain: float  # expected, in percent
    generation_gain: float
    flags: str = ""  # in `args`, any of these overrides the lever
    lossy: bool = False
    involves: tuple[str, ...] = ()  # skipping one of these levers skips this one

    def expected_gain(self, prompt_share: float) -> float:
        return self.prompt_gain * prompt_share + self.generation_gain * (1 - prompt_share)


def _engine(now: Situation) -> list[Values]:
    return [{NAME: name} for name, engine in ENGINES.items() if engine is not engine_named(now.engine.name)]


def _speculation(now: Situation) -> list[Values]:
    # The engines' own lengths suit a GPU. A CPU pays for each guess, and short answers repeat only short runs.
    guess = 16 if now.engine.backend != "cpu" else 4
    lookups = {"ngram-simple": 2, "ngram-mod": 3}
    changes: list[Values] = [{"speculation": k, "ngram_lookup": n, "draft_length": guess} for k, n in lookups.items()]
    if now.shape.mtp_layers or now.settings.speculation == "mtp":
        changes.insert(0, {"speculation": "mtp", "draft_length": 2})
    elif now.settings.draft:
        changes.insert(0, {"speculation": "draft", "draft_length": guess})
    changes = [change for change in changes if change["speculation"] != now.settings.speculating]
    return changes + [{"speculation": "none"}] * bool(now.settings.speculating)


def _other_engine_speculating(now: Situation) -> list[Values]:
    """Checking guesses is a small batch, whose cost differs far more between the engines than a single token's."""
    return [] if now.settings.speculating else [engine | _speculation(now)[0] for engine in _engine(now)]


def _lengths(now: Situation) -> list[Values]:
    if not (kind := now.settings.speculating):
        return []
    length, lookup = now.settings.draft_length, now.settings.ngram_lookup
    lengths = (length * 2, length // 2) if length else (2, 4, 8)
    lookups = ((lookup - 1, lookup + 1) if lookup else (3, 6)) if kind.startswith("ngram") else ()
    changes = [{"ngram_lookup": each} for each in lookups if each]
    return changes + [{"draft_length": each} for each in lengths if 0 < each <= LONGEST_DRAFT]


def _placement(now: Situation) -> list[Values]:
    if now.engine.backend == "cpu" or not (layers := now.shape.layers):
        return []
    excess = now.shape.size - VRAM_FOR_WEIGHTS * sum(
        card.memory for card in cards_for(now.engine.backend, now.facts.gpus)
    )
    if now.shape.expert_bytes:
        key, fitting = "cpu_moe_layers", math.ceil(layers * excess / now.shape.expert_bytes)
    else:
        key, fitting = "gpu_layers", layers + 1 - math.ceil(layers * excess / now.shape.size)
    current, step = getattr(now.settings, key), max(1, layers // 16)
    if current is None and excess <= 0:
        return []
    current = current and min(current, layers + 1)
    counts = [fitting] if current is None else [current - step, current + step]
    return [{key: min(max(count, 0), layers + (key == "gpu_layers"))} for count in counts]


def _repack(now: Situation) -> list[Values]:
    repacking = now.settings.repack is not False
    return [{"repack": not repacking}] if repacking or now.fits_unmapped else []


def _memory(now: Situation) -> list[Values]:
    changes: list[Values] = [{"huge_pages": not now.settings.huge_pages}]
    if now.fits_unmapped and not (now.is_ik and now.settings.repack):  # its repacking maps nothing anyway
        # Mapped weights get no huge pages. Whether memory is locked stays the user's choice.
        other = {"mmap": "none", "none": "mmap", "mlock": "mmap+mlock", "mmap+mlock": "mlock"}
        changes.insert(0, {"load_mode": other[now.settings.load_mode or "mmap"]})
    return changes


def _threads(now: Situation) -> list[Values]:
    cores = now.facts.cores
    current = now.settings.threads or cores.physical
    counts = dict.fromkeys([cores.physical, current - max(1, current // 4), cores.logical])
    # Unset, the prompt's threads would follow, and hide a gain in generation behind their own loss.
    held = {} if now.settings.batch_threads else {"batch_threads": current}
    return [{"threads": count} | held for count in counts if count and count != current]


def _batch_threads(now: Situation) -> list[Values]:
    cores = now.facts.cores
    current = now.settings.batch_threads or now.settings.threads or cores.physical
    return [{"batch_threads": count} for count in dict.fromkeys([cores.logical, cores.physical]) if count != current]


def _batches(now: Situation) -> list[Values]:
    current, batch = now.settings.ubatch or USUAL_UBATCH, now.settings.batch or 2048
    sizes = [size for size in (current * 2, current // 2) if 64 <= size <= 8192]
    return [{"ubatch": size} | ({"batch": size} if size > batch else {}) for size in sizes]


def _flash_attention(now: Situation) -> list[Values]:
    return [{"flash_attention": now.settings.flash_attention is False}]


def _numa(now: Situation) -> list[Values]:
    modes = ("distribute", "isolate") if now.facts.cores.numa_nodes > 1 else ()
    return [{"numa": mode} for mode in modes if mode != now.settings.numa]


def _prompt_cache(now: Situation) -> list[Values]:
    changes: list[Values] = [] if now.is_ik else [{"cache_reuse": 0 if now.settings.cache_reuse else 32}]
    return changes + [{"cache_ram": 1024}] * (now.settings.cache_ram == 0)


def _openblas(now: Situation) -> list[Values]:
    return [] if now.is_ik or now.engine.backend != "cpu" else [{"engine.openblas": not now.engine.openblas}]


def _compiler(now: Situation) -> list[Values]:
    clang = "clang" in (now.engine.compiler or now.facts.software.compiler)
    return [{"engine.compiler": "gcc" if clang else "clang"}] if now.engine.backend == "cpu" else []


def _lto(now: Situation) -> list[Values]:
    return [{"engine.lto": not now.engine.lto}] if now.engine.backend == "cpu" else []


def _cache_type(now: Situation) -> list[Values]:
    kinds = ("f16", "q8_0", "q6_0" if now.is_ik else "q4_0") if now.lossy else ()
    current = now.settings.cache_type_k or "f16"
    return [{"cache_type_k": kind, "cache_type_v": kind} for kind in kinds if kind != current]


def _model(now: Situation) -> list[Values]:
    return [{"model": source} for source in now.other_models]


LEVERS = (
    Lever("placement", _placement, 200, 200, "-ngl --gpu-layers --n-gpu-layers -ncmoe --n-cpu-moe -cmoe --cpu-moe"),
    Lever("engine", _engine, 100, 60),
    Lever("model", _model, 50, 50, lossy=True),
    Lever("speculation", _speculation, 0, 40, "--spec-type -mtp"),
    Lever("speculation", _other_engine_speculating, 0, 30, "--spec-type -mtp", involves=("engine",)),
    Lever("draft-length", _lengths, 0, 20, "--draft-max --spec-draft-n-max"),
    Lever("cache-type", _cache_type, 15, 15, "-ctk -ctv --cache-type-k --cache-type-v", lossy=True),
    Lever("numa", _numa, 15, 15, "--numa"),
    Lever("repack", _repack, 15, 12, "-rtr --run-time-repack -nr --no-repack"),
    Lever("memory", _memory, 3, 10, "--no-mmap --mlock -lm --load-mode"),
    Lever("threads", _threads, 0, 8, "-t --threads"),
    Lever("batch-threads", _batch_threads, 8, 0, "-tb --threads-batch"),
    Lever("flash-attention", _flash_attention, 6, 4, "-fa --flash-attn -no-fa --no-flash-attn"),
    Lever("batch", _batches, 10, 1, "-b -ub --batch-size --ubatch-size"),
    Lever("prompt-cache", _prompt_cache, 8, 1, "--cache-reuse"),
    Lever("compiler", _compiler, 1, 1),
    Lever("openblas", _openblas, 1, 0),
    Lever("lto", _lto, 0.1, 0.1),
)
LEVER_NAMES = tuple(dict.fromkeys(lever.name for lever in LEVERS))
