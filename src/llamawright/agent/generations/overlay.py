"""Laying tuned values over a host file's, and telling when they have gone stale."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..engines import conflicts, engine_named
from ..engines.ik_llama_cpp import IkLlamaCpp
from ..errors import BadInput
from ..hardware.gpu import cards_for
from ..hardware.isa import features_of, names
from ..host import Host
from ..models import heads
from ..models.reference import repository_of
from ..models.store import find_model
from ..sizing import room
from ..spec import DRAFTING, ROLES, EngineSpec, ModelSource, ServerSpec
from ..store.codec import decode, fingerprint
from ..store.records import Tuning, Values
from ..store.state import Generation

ENGINE = "engine."
NAME = f"{ENGINE}name"
BACKEND = f"{ENGINE}backend"
SETTINGS = "settings"
# The settings that are zero or false. Format 1 left them out of the fingerprint in SETTINGS.
TURNED_OFF = "turned off"
BUFFERS = ("gpu_layers", "cpu_moe_layers", "batch", "ubatch")
PLACEMENT = (*BUFFERS, "repack", "load_mode")
SLOTS = ("parallel", "context", "unified_kv")
# A stale value goes on serving, unless it could now do harm.
LAPSES_WITH = {
    "cores": ("threads", "batch_threads", "numa"),
    "memory": (*PLACEMENT, *SLOTS),
    "GPUs": (*PLACEMENT, *SLOTS),
    "model": (*PLACEMENT, *SLOTS, "mtp_heads"),
    # A longer context needs room, and a quantised cache needs flash attention.
    SETTINGS: (*BUFFERS, *SLOTS, "flash_attention"),
}
# A head is made for one model. A lookup alone needs nothing from it, and stays.
WITH_A_HEAD = (
    *("draft", "speculation", "draft_length", "draft_p_min", "mtp_heads"),
    *("lookup_first", "lookup_length", "suffix_corpus"),
)
LOOKUP_FIRST = ("lookup_first", "lookup_length", "ngram_lookup", "suffix_corpus")
LOOKUP_ALONE = ("speculation", "draft_length", "draft_p_min")
UNSET = asdict(ServerSpec(model=()))
NO_BEARING_ON_SPEED = {
    *("model", "draft", "alias", "metrics", "warmup", "verbosity", "workload"),
    *("listen", "port", "api_key", "idle_unload", "inner_port"),
    *("behind_door", "aliases", "names", "pinned", "save_prompts"),
}


def is_unset(key: str, settings: ServerSpec, engine: EngineSpec) -> bool:
    """Whether the host file leaves this value to tuning."""
    if key == "speculation" and settings.draft:
        return False
    if key == "repack" and "mmap" in (settings.load_mode or ""):
        return False
    if key == NAME:
        return engine.name == "auto"
    if key == BACKEND:  # `auto` has been worked out by now, so the caller has asked the host
        return engine.backend == "cpu"
    if key.startswith(ENGINE):
        return getattr(engine, key.removeprefix(ENGINE)) is None
    return key != "model" and getattr(settings, key) is UNSET[key]


def laid_over(
    values: Values, settings: ServerSpec, engine: EngineSpec
) -> tuple[ServerSpec, EngineSpec]:
    of_server: Values = {}
    of_engine: Values = {}
    for key, value in values.items():
        if key.startswith(ENGINE):
            of_engine[key.removeprefix(ENGINE)] = value
        elif key in ("model", "draft"):
            of_server[key] = (source_of(value),)
        else:
            of_server[key] = value
    if "draft" in values and of_server.get("speculation", settings.speculation) not in DRAFTING:
        del of_server["draft"]  # another kind has won since, and no generation should keep the file
    if engine_named(values.get(NAME, engine.name)) is not engine_named(engine.name):
        engine = engine.with_the_other_source()
    return replace(settings, **of_server), replace(engine, **of_engine)


def source_of(value: str | Values) -> ModelSource:
    return decode(ModelSource, {"source": value} if isinstance(value, str) else value)


def value_of(source: ModelSource) -> str | Values:
    """Spell a file on the Hub as a tuned value, as a host file would."""
    if source == source_of(source.source):
        return source.source
    return {"source": source.source, "revision": source.revision}


def untuned(generation: Generation) -> ServerSpec:
    """Return the settings as the host file gave them."""
    tuned = generation.tuning.values if generation.tuning else {}
    unset: Values = {key: UNSET[key] for key in tuned if key in UNSET}
    return replace(generation.settings, **unset)


def tuning_of(generation: Generation) -> Tuning | None:
    """Return the generation's tuning, with the fact that format 1 did not record."""
    tuning = generation.tuning
    if tuning is None or TURNED_OFF in tuning.facts:
        return tuning
    return replace(tuning, facts=tuning.facts | {TURNED_OFF: _turned_off(generation.settings)})


def facts_of(host: Host, settings: ServerSpec, engine: EngineSpec) -> dict[str, str]:
    """Describe all that a tuning depends on."""
    cpu = host.facts.cpu
    cores = host.facts.cores
    cards = cards_for("cuda", host.facts.gpus) or cards_for(engine.backend, host.facts.gpus)
    facts = {
        "CPU": f"{cpu.model} ({' '.join(names(features_of(cpu)))})",
        "cores": f"{cores.physical} cores, {cores.logical} threads, {cores.numa_nodes} node(s)",
        "memory": f"{host.facts.memory.total / (1 << 30):.0f} GiB",
        "GPUs": ", ".join(card.name for card in cards),
    }
    if model := find_model(host, settings.model):
        facts["model"] = f"{Path(model.path).name} ({model.size} bytes)"
    chosen = {key: value for key, value in _bearing_on_speed(settings).items() if value}
    engine_name = engine_named(engine.name).name
    has_draft = bool(settings.draft)
    facts[SETTINGS] = fingerprint(chosen, has_draft, engine_name, engine.backend, engine.cmake)
    facts[TURNED_OFF] = _turned_off(settings)
    return facts


def stale_facts(host: Host, tuning: Tuning, settings: ServerSpec, engine: EngineSpec) -> list[str]:
    """List the facts that have changed since the tuning.

    A tuned value that the user has since copied into the host file changes nothing.
    """
    values = _left_to_tuning(tuning, settings, engine)
    stale = []
    for fact, now in facts_of(host, *laid_over(values, settings, engine)).items():
        if tuning.facts.get(fact, now) != now:
            stale.append(SETTINGS if fact == TURNED_OFF else fact)
    return list(dict.fromkeys(stale))


def what_applies(
    host: Host, name: str, tuning: Tuning, settings: ServerSpec, engine: EngineSpec
) -> Tuning:
    """Return the tuning without the values that the user has set, or that have lapsed."""
    stale = stale_facts(host, tuning, settings, engine)
    values = _left_to_tuning(tuning, settings, engine)
    lapsed = {key for fact in stale for key in LAPSES_WITH.get(fact, ())}
    if "model" in stale and values.get("speculation") == "mtp":
        lapsed.update(WITH_A_HEAD)
    values = {key: value for key, value in values.items() if key not in lapsed}
    if NAME in values and not _can_run(host, values[NAME]):
        del values[NAME]
    values = _that_still_start(values, settings, engine)
    if "draft" in values and not _drafter_still_serves(host, name, values, settings, engine, stale):
        values = {key: value for key, value in values.items() if key not in WITH_A_HEAD}
    facts = dict(tuning.facts)
    if SETTINGS not in stale:  # what has lapsed is no change of the user's
        now = facts_of(host, *laid_over(values, settings, engine))
        facts[SETTINGS] = now[SETTINGS]
        facts[TURNED_OFF] = now[TURNED_OFF]
    return replace(tuning, values=values, facts=facts)


def on_the_cpu(tuning: Tuning) -> Tuning:
    """Return the tuning without its move to built-in graphics."""
    values = {key: value for key, value in tuning.values.items() if key != BACKEND}
    return replace(tuning, values=values)


def _left_to_tuning(tuning: Tuning, settings: ServerSpec, engine: EngineSpec) -> Values:
    return {key: value for key, value in tuning.values.items() if is_unset(key, settings, engine)}


def _that_still_start(values: Values, settings: ServerSpec, engine: EngineSpec) -> Values:
    """Drop a tuned lookup that the engine or the slots, as the user now has them, rule out."""
    tuned, its_engine = laid_over(values, settings, engine)
    is_ik = its_engine.name == IkLlamaCpp.name
    has_slots = (tuned.parallel or 1) > 1
    is_ruled_out = has_slots if is_ik else tuned.looking_up == "suffix"
    if not (tuned.looking_up and is_ruled_out):
        return values
    lookup = LOOKUP_FIRST if tuned.drafts_with_a_model else (*LOOKUP_FIRST, *LOOKUP_ALONE)
    return {key: value for key, value in values.items() if key not in lookup}


def _drafter_still_serves(
    host: Host,
    name: str,
    values: Values,
    settings: ServerSpec,
    engine: EngineSpec,
    stale: list[str],
) -> bool:
    """Whether a head that a search found suits the model, the engine and the memory of today."""
    tuned, its_engine = laid_over(values, settings, engine)
    if not tuned.draft:
        return values.get("speculation") is not None  # it is not loaded, and a lookup has its say
    # A new model is not stale until it has been fetched, but its repository is known.
    if "model" in stale or repository_of(tuned.draft) != repository_of(tuned.model):
        return False
    if not stale:
        return True
    shapes = room.shapes_of({role: find_model(host, tuned.sources(role)) for role in ROLES})
    if not shapes or "draft" not in shapes or heads.kind_of(shapes["draft"]) != tuned.speculation:
        return False
    space = room.room_for(host, its_engine, list(room.neighbours(host, name)))
    fits = space.ram_left_by(room.MemoryDemand(tuned, its_engine, shapes)) >= 0
    return fits and conflicts.can_draft(tuned, its_engine, heads.layout_of(shapes["draft"]))


def _can_run(host: Host, engine_name: str) -> bool:
    try:
        engine_named(engine_name).usable_features(host.facts.cpu)
    except BadInput:
        return False
    return True


def _bearing_on_speed(settings: ServerSpec) -> dict[str, Any]:
    values = asdict(settings)
    for projector in values["mmproj"]:
        for key in ("draft", "head", "quantise", "keep_as"):  # which format 1's fingerprints lack
            del projector[key]
    return {key: value for key, value in values.items() if key not in NO_BEARING_ON_SPEED}


def _turned_off(settings: ServerSpec) -> str:
    given = _bearing_on_speed(settings)
    turned_off = [key for key, value in given.items() if not value and value != UNSET[key]]
    return ", ".join(sorted(turned_off))
