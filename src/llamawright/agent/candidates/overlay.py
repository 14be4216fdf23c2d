"""Laying tuned values over a host file's, and telling when they have gone stale."""

from dataclasses import asdict, replace
from pathlib import Path

from ..codec import fingerprint
from ..engines import engine_named
from ..errors import BadInput
from ..hardware.gpu import cards_for
from ..hardware.isa import features_of, names
from ..host import Host
from ..models.store import find_model
from ..spec import EngineSpec, ModelSource, ServerSpec
from ..state import Generation
from ..tuning_records import Tuning, Values

ENGINE = "engine."
NAME = f"{ENGINE}name"
BUFFERS = ("gpu_layers", "cpu_moe_layers", "batch", "ubatch")
PLACEMENT = (*BUFFERS, "repack", "load_mode")
# A stale value goes on serving, unless it could now do harm.
LAPSES_WITH = {
    "cores": ("threads", "batch_threads", "numa"),
    "memory": PLACEMENT,
    "GPUs": PLACEMENT,
    "model": (*PLACEMENT, "speculation", "draft_length", "ngram_lookup"),
    "settings": (*BUFFERS, "flash_attention"),  # a longer context needs room, and a quantised cache flash attention
}
NO_BEARING_ON_SPEED = {"model", "draft", "listen", "port", "api_key", "alias", "metrics", "warmup", "verbosity"}
NO_BEARING_ON_SPEED |= {"idle_unload", "inner_port"}
# The part of "settings" that is zero or false. It is a fact of its own, since format 1 left it out of that fingerprint.
TURNED_OFF = "turned off"


def is_unset(key: str, settings: ServerSpec, engine: EngineSpec) -> bool:
    if (key == "speculation" and settings.draft) or (key == "repack" and "mmap" in (settings.load_mode or "")):
        return False  # the user's other setting has decided it
    value = getattr(engine, key.removeprefix(ENGINE)) if key.startswith(ENGINE) else getattr(settings, key)
    return bool(value == ("auto" if key == NAME else None))


def laid_over(values: Values, settings: ServerSpec, engine: EngineSpec) -> tuple[ServerSpec, EngineSpec]:
    own = {key: value for key, value in values.items() if not key.startswith(ENGINE)}
    if "model" in own:
        own["model"] = (ModelSource(source=own["model"]),)
    building = {key.removeprefix(ENGINE): value for key, value in values.items() if key.startswith(ENGINE)}
    if "name" in building and engine_named(building["name"]) is not engine_named(engine.name):
        building |= asdict(engine.other)
        building["cmake"] = {}  # the host file's options were written for its own engine
    return replace(settings, **own), replace(engine, **building)


def untuned(generation: Generation) -> ServerSpec:
    """The settings as the host file gave them."""
    tuned = generation.tuning.values if generation.tuning else {}
    unset: Values = {key: None for key in tuned if not key.startswith(ENGINE)}
    return replace(generation.settings, **unset)


def facts_of(host: Host, settings: ServerSpec, engine: EngineSpec) -> dict[str, str]:
    facts, model = host.facts, find_model(host, settings.model)
    chosen = {key: value for key, value in asdict(settings).items() if key not in NO_BEARING_ON_SPEED and value}
    return {
        "CPU": f"{facts.cpu.model} ({' '.join(names(features_of(facts.cpu)))})",
        "cores": f"{facts.cores.physical} cores, {facts.cores.logical} threads, {facts.cores.numa_nodes} node(s)",
        "memory": f"{facts.memory.total / (1 << 30):.0f} GiB",
        "GPUs": ", ".join(card.name for card in cards_for("cuda", facts.gpus) or cards_for(engine.backend, facts.gpus)),
        **({"model": f"{Path(model.path).name} ({model.size} bytes)"} if model else {}),
        "settings": fingerprint(
            chosen, bool(settings.draft), engine_named(engine.name).name, engine.backend, engine.cmake
        ),
        TURNED_OFF: _turned_off(settings),
    }


def tuning_of(generation: Generation) -> Tuning | None:
    """Return the generation's tuning, with the fact that format 1 did not record."""
    tuning = generation.tuning
    if tuning is None or TURNED_OFF in tuning.facts:
        return tuning
    return replace(tuning, facts=tuning.facts | {TURNED_OFF: _turned_off(generation.settings)})


def _turned_off(settings: ServerSpec) -> str:
    usual = asdict(ServerSpec(model=()))
    bearing = {key: value for key, value in asdict(settings).items() if key not in NO_BEARING_ON_SPEED}
    return ", ".join(sorted(key for key, value in bearing.items() if not value and value != usual[key]))


def stale_facts(host: Host, tuning: Tuning, settings: ServerSpec, engine: EngineSpec) -> list[str]:
    """A tuned value that the user has since copied into the host file changes nothing."""
    unset = {key: value for key, value in tuning.values.items() if is_unset(key, settings, engine)}
    facts = facts_of(host, *laid_over(unset, settings, engine))
    changed = [name for name, now in facts.items() if tuning.facts.get(name, now) != now]
    return list(dict.fromkeys("settings" if name == TURNED_OFF else name for name in changed))


def what_applies(host: Host, tuning: Tuning, settings: ServerSpec, engine: EngineSpec) -> Tuning:
    stale = stale_facts(host, tuning, settings, engine)
    lapsed = {key for fact in stale for key in LAPSES_WITH.get(fact, ())}
    values = {k: value for k, value in tuning.values.items() if k not in lapsed and is_unset(k, settings, engine)}
    try:
        engine_named(values.get(NAME, "auto")).usable_features(host.facts.cpu)
    except BadInput:
        del values[NAME]
    facts = dict(tuning.facts)
    if "settings" not in stale:  # what has lapsed is no change of the user's
        now = facts_of(host, *laid_over(values, settings, engine))
        facts |= {name: now[name] for name in ("settings", TURNED_OFF)}
    return replace(tuning, values=values, facts=facts)
