"""What fits this host, from models' headers and before any download or compile."""

import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath

from ..builds.store import Checkout, architectures_of
from ..engines import ENGINES, conflicts, defaults, flags
from ..errors import BadInput, Failure, as_failure
from ..generations.candidate import Wanted, from_host_file
from ..hardware.bandwidth import read_bandwidth
from ..hardware.gpu import backend_for, cards_for
from ..host import Host
from ..models import footprint, hub, peek
from ..models.footprint import Shapes
from ..models.ollama_formats import require_stock
from ..models.reference import SPLIT, parse_hub
from ..models.shape import Shape
from ..models.store import title_of
from ..models.summary import summary_of
from ..sizing import advice, room
from ..sizing.copies import spare_memory
from ..sizing.room import MemoryDemand, room_for
from ..spec import ROLES, EngineSpec, ModelSource, ServerSpec
from ..spec.answers import Advice, Statement
from ..system.download import Refused
from ..system.files import size_text
from ..system.load import Bystanders
from .choosing import no_such_server
from .queries import Advise, CheckFit

OVERRIDE = "To try it all the same, add --force."
USUAL_CONTEXT = 8192
HEADERS_AT_ONCE = 4
SECONDS_OF_LOAD = 0.3
QUANTISATION = re.compile(r"(?:^|[-._:])((?:UD-)?(?:[IT]?Q\d\w*|B?F\d\d|MXFP4\w*))$", re.IGNORECASE)
Readers = dict[str, Callable[[], Shape]]  # by source


def check_fit(host: Host, asked: CheckFit) -> None:
    """Warn of settings that conflict, and refuse what cannot run.

    A server that is running as its settings say has shown that it fits.
    """
    everyone = from_host_file(host, hub_token=asked.hub_token)
    changed = [wanted for wanted in everyone if not wanted.is_serving()]
    if not changed:
        return
    demands = {wanted.name: _demand(wanted) for wanted in everyone}
    for wanted in changed:
        demand = demands[wanted.name]
        for remark in _remarks(wanted, demand):
            host.reporter.warn(f"`{wanted.name}`: {remark}.")
        if asked.force:
            continue
        _require_settings_that_start(wanted)
        for role, sources in wanted.sources.items():
            if demand is None or role not in demand.shapes:
                peek.require_a_source(host, sources, asked.hub_token)
        if demand is None:
            continue
        _require_stock_files(wanted, demand.shapes)
        if asked.is_for_this_build:
            _require_engine_to_read(wanted, demand.shapes)
        if wanted.incumbent is None or wanted.has_new_choices():
            others = {name: each for name, each in demands.items() if each and name != wanted.name}
            _check_room(host, wanted.name, demand, others)


def require_architecture(wanted: Wanted, compiling: Checkout | None = None) -> None:
    """Refuse a model that is yet to be fetched, if the build cannot read it."""
    if not wanted.models_to_get():
        return
    if demand := _demand(wanted):
        _require_engine_to_read(wanted, demand.shapes, compiling)


def _demand(wanted: Wanted) -> MemoryDemand | None:
    """Return the server as the memory estimate sees it, if its model's header can be read."""
    shapes = {}
    for role, sources in wanted.sources.items():
        if shape := peek.shape_of(wanted.host, sources, wanted.hub_token):
            shapes[role] = shape
    if "model" not in shapes:
        return None
    weights = sum(shape.size for shape in shapes.values())
    settings = defaults.with_defaults(wanted.settings, wanted.engine, wanted.host.facts, weights)
    settings = room.with_batch_for_whole_texts(settings, wanted.engine, shapes["model"])
    return MemoryDemand(settings, wanted.engine, shapes)


def _remarks(wanted: Wanted, demand: MemoryDemand | None) -> list[str]:
    trained_context = demand.shapes["model"].trained_context if demand else 0
    remarks = list(conflicts.among_settings(wanted.settings, wanted.engine))
    remarks += conflicts.with_the_host(wanted.settings, wanted.host.facts, trained_context)
    if demand is None:
        return remarks
    kind = summary_of(demand.shapes["model"]).kind
    if wanted.settings.kind == "chat" and kind != "chat":
        remarks.append(f"its model's header says that it needs `kind: {kind}`")
    twice = footprint.locked_twice(demand.shapes["model"], demand.in_effect, demand.engine_name)
    if twice:
        remarks.append(
            f"locking a mapped model holds {size_text(twice)} twice, "
            "which `load_mode: none` would not"
        )
    return remarks


def _require_settings_that_start(wanted: Wanted) -> None:
    """Refuse what the engine would, unless the build in service has shown otherwise."""
    refusals = list(conflicts.refusals(wanted.settings, wanted.engine))
    if incumbent := wanted.incumbent:
        disproved = set(conflicts.refusals(incumbent.settings, incumbent.engine))
        refusals = [refusal for refusal in refusals if refusal not in disproved]
    if refusals:
        raise BadInput(
            f"`{wanted.name}` would not start: {'; '.join(refusals)}.",
            f"Change that, or give the server the other engine. {OVERRIDE}",
        )


def _require_stock_files(wanted: Wanted, shapes: Shapes) -> None:
    """A file that the incumbent loads has shown that it will do, whatever its header suggests."""
    for role, shape in shapes.items():
        if wanted.incumbent and wanted.incumbent.settings.sources(role) == wanted.sources[role]:
            continue
        require_stock(shape.header, f"The {role} of `{wanted.name}`")


def _require_engine_to_read(
    wanted: Wanted, shapes: Shapes, compiling: Checkout | None = None
) -> None:
    engine = wanted.recipe.engine
    build = compiling or wanted.finished_build()
    known = architectures_of(wanted.host, build) if build else []
    for role, shape in shapes.items():
        if not all(map(engine.knows_tensor_type, shape.header.types)):
            raise BadInput(
                f"The {role} of `{wanted.name}` has a quantisation "
                "that only the other engine reads.",
                f"Change `engine.name`, or choose another file. {OVERRIDE}",
            )
        if build and known and role != "mmproj" and shape.architecture not in ("", *known):
            raise BadInput(
                f"{engine.name} {build.label} lacks the architecture "
                f"`{shape.architecture}` of `{wanted.name}`.",
                f"{_way_to_a_newer_engine(wanted.host)}, or try the other engine. {OVERRIDE}",
            )


def _way_to_a_newer_engine(host: Host) -> str:
    if host.state.incumbents():
        return "Run `llamawright rebuild`, which takes the newest commit"
    return "Use a newer source, or lower `rebuild.commit_age`"


def _check_room(
    host: Host, name: str, demand: MemoryDemand, others: dict[str, MemoryDemand]
) -> None:
    if demand.engine.backend != "cpu" and not any(card.memory for card in host.facts.gpus):
        return  # the card's size is unknown
    always_beside_it = [others[other] for other in others if _is_beside(host, name, other)]
    left = room_for(host, demand.engine, always_beside_it).ram_left_by(demand)
    if left < 0:
        raise _too_large(name, demand, space=demand.needs.total + left)

    left = room_for(host, demand.engine, list(others.values())).ram_left_by(demand)
    if left < 0:
        tell = host.reporter.note if host.spec.door_in_effect else host.reporter.warn
        tell(f"`{name}` fits only while other servers are unloaded: {size_text(-left)} is lacking.")
    elif demand.prompt_cache > left:
        host.reporter.warn(
            f"`{name}`: `cache_ram` will grow to {size_text(demand.prompt_cache)}, "
            f"and {size_text(left)} is left for it."
        )


def _is_beside(host: Host, name: str, other: str) -> bool:
    """Whether the other server will be loaded whenever this one is."""
    servers = host.spec.servers
    if host.spec.door:
        return servers[other].pinned
    return not (servers[name].idle_unload or servers[other].idle_unload)


def _too_large(name: str, demand: MemoryDemand, space: int) -> BadInput:
    needs = demand.needs
    longest = footprint.longest_context(demand.shapes, demand.in_effect, demand.engine_name, space)
    choose = f"Set `context: {longest}` or less, or choose" if longest else "Choose"
    return BadInput(
        f"`{name}` needs about {size_text(needs.total)} ({size_text(needs.weights)} of weights, "
        f"{size_text(needs.cache)} of KV cache), "
        f"and the host has {size_text(max(0, space))} for it.",
        f"{choose} a smaller quantisation; `llamawright advise` lists what fits. {OVERRIDE}",
    )


def advise(host: Host, asked: Advise) -> Advice:
    name = asked.server or next(iter(host.spec.servers))
    if name not in host.spec.servers:
        raise no_such_server(host, host.spec.servers)
    settings = flags.lifted(host.spec.servers[name])
    engine = _with_any_card(host, host.engine_of(name))
    source = ModelSource(source=asked.model) if asked.model else settings.model[0]
    shapes, unreadable = _read_headers(host, _readers_for(host, source, asked.hub_token))
    companions = {} if asked.model else _companions(host, settings, asked.hub_token)
    context = _context(host, asked.context or settings.context, next(iter(shapes.values())))

    space = room.room_for(host, engine, list(room.neighbours(host, name)))
    host.reporter.progress("measuring the memory's speed")
    bandwidth = read_bandwidth(host.facts.cores.logical, spare_memory(host))
    if _is_busy():
        host.reporter.warn("The machine is busy, so the speeds below are too low.")
    result = Advice(context=context, unreadable=unreadable, statements=_grounds(space, bandwidth))
    settings = replace(settings, context=context)
    for title in sorted(shapes, key=lambda title: shapes[title].size):
        demand = room.MemoryDemand(settings, engine, {"model": shapes[title], **companions})
        result.choices.append(advice.assess(_short_name(title), title, demand, space, bandwidth))
    requests_at_once = asked.concurrency or settings.parallel or 1
    _recommend(host, result, engine.backend, concurrent=requests_at_once > 1)
    return result


def _is_busy() -> bool:
    others = Bystanders()
    time.sleep(SECONDS_OF_LOAD)
    return others.disturbed()


def _with_any_card(host: Host, engine: EngineSpec) -> EngineSpec:
    """Make a card that is not in use yet part of the advice."""
    if engine.backend != "cpu":
        return engine
    return replace(engine, backend=backend_for(host.facts.gpus, has_rocm=False))


def _readers_for(host: Host, source: ModelSource, hub_token: str | None) -> Readers:
    """Return a reader for each quantisation of a repository, or for the one file of any other."""
    reference = parse_hub(source.source)
    if reference is None:
        return {title_of(source): partial(peek.shape_at, host, source, hub_token)}
    try:
        files = hub.list_files(host, reference, source.revision, hub_token)
    except Refused as refusal:
        raise hub.explain(refusal, reference) from None
    paths = hub.main_models(files)
    if not paths and hub.files_to_convert(files):
        host.reporter.note("these would be converted on the host, so their sizes are estimates")
        shapes = peek.shapes_of(files)
        return {f"hf:{reference.repository}:{name}": partial(shapes.pop, name) for name in shapes}
    if not paths:
        cause = f"{reference.repository} has no GGUF or safetensors file."
        raise BadInput(cause, "Name a repository of its quantisations.")

    def read(path: str) -> Shape:
        return peek.shape_of_remotes(hub.parts_in(files, path))

    return {f"hf:{reference.repository}/{path}": partial(read, path) for path in paths}


def _read_headers(host: Host, readers: Readers) -> tuple[dict[str, Shape], list[str]]:
    """Return the shapes that could be read, and why the others could not."""
    shapes = {}
    unreadable = []
    with ThreadPoolExecutor(HEADERS_AT_ONCE) as pool:
        readings = {title: pool.submit(read) for title, read in readers.items()}
        for done, title in enumerate(readings):
            host.reporter.progress("reading headers", done, len(readings))
            try:
                shapes[title] = readings[title].result()
            except (Failure, OSError) as error:
                unreadable.append(as_failure(error).cause)
    if not shapes:
        fix = "Name a GGUF file on the host, a URL or hf:OWNER/REPO."
        raise BadInput("\n".join(unreadable[:3]), fix)
    return shapes, unreadable


def _companions(host: Host, settings: ServerSpec, hub_token: str | None) -> Shapes:
    """Return the shapes of the draft and the projector, where the server has them."""
    shapes = {}
    for role in ROLES[1:]:
        if shape := peek.shape_of(host, settings.sources(role), hub_token):
            shapes[role] = shape
    return shapes


def _context(host: Host, chosen: int | None, shape: Shape) -> int:
    trained = shape.trained_context or USUAL_CONTEXT
    context = chosen or min(trained, USUAL_CONTEXT)
    if context > trained:
        host.reporter.warn(
            f"The model was trained on {trained} tokens of context, and gets worse beyond that."
        )
    return context


def _short_name(source: str) -> str:
    stem = SPLIT.sub("", PurePosixPath(source).name).removesuffix(".gguf")
    named = QUANTISATION.search(stem)
    return named[1] if named else stem


def _grounds(space: room.Room, bandwidth: float | None) -> list[Statement]:
    """Say what the figures rest on."""
    memory = f"{size_text(max(0, space.ram))} of RAM"
    speed = f"Speeds are {advice.SHARE_OF_BANDWIDTH:.0%} of what the memory allows"
    if space.vram:
        memory += f" and {size_text(space.vram)} of VRAM"
        speed += f", with a GPU's taken as {advice.GPU_BANDWIDTH / 1e9:.0f} GB/s"
    sizes = "Weights and KV cache follow from each file's header; compute buffers are an estimate."
    grounds = [Statement(f"The system and any other servers leave {memory}.", "computed")]
    if bandwidth:
        measured = f"The host reads its RAM at {bandwidth / 1e9:.1f} GB/s."
        grounds.append(Statement(measured, "measured"))
    grounds.append(Statement(sizes, "computed"))
    grounds.append(
        Statement(f"{speed}. `llamawright bench` measures the real ones.", "rule of thumb")
    )
    return grounds


def _recommend(host: Host, result: Advice, backend: str, concurrent: bool) -> None:
    best = advice.best(result.choices)
    if best is None:
        verdict = f"Nothing here fits with a context of {result.context}."
        result.statements.append(Statement(verdict, "computed"))
        return
    choice, why_this_file = best
    runtime, why_this_runtime = advice.runtime_for(
        choice, concurrent, _usable_engines(host, backend)
    )
    if choice.cache_type == "f16":
        why_this_cache = "it is exact, and there is room"
    else:
        why_this_cache = "it saves memory, and q8_0 costs little"
    result.model = choice.source
    result.cache_type = choice.cache_type
    result.runtime = runtime
    result.statements += [
        Statement(f"Take {choice.name}: {why_this_file}.", "rule of thumb"),
        Statement(f"Keep the KV cache in {choice.cache_type}: {why_this_cache}.", "rule of thumb"),
        Statement(f"Serve it with {runtime}: {why_this_runtime}.", "rule of thumb"),
    ]


def _usable_engines(host: Host, backend: str) -> list[str]:
    usable = []
    for name, engine in ENGINES.items():
        with suppress(BadInput):
            engine.usable_features(host.facts.cpu)
            engine.require_backend(backend, cards_for(backend, host.facts.gpus))
            usable.append(name)
    return usable
