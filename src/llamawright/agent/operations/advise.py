"""What fits this host, from the headers of a repository's files."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath

from ..engines import ENGINES, flags
from ..errors import BadInput, Failure, as_failure
from ..hardware.bandwidth import read_bandwidth
from ..hardware.gpu import backend_for, cards_for
from ..host import Host
from ..models import hub, peek
from ..models.reference import SPLIT, parse_hub
from ..models.shape import Shape
from ..models.store import title_of
from ..sizing import advice, room
from ..sizing.advice import Advice, Statement
from ..sizing.usage import spare_memory
from ..spec import ROLES, ModelSource
from ..system.download import Refused
from ..system.files import size_text

USUAL_CONTEXT = 8192
HEADERS_AT_ONCE = 4
QUANTISATION = re.compile(r"(?:^|[-._])((?:UD-)?(?:[IT]?Q\d\w*|B?F\d\d|MXFP4\w*))$", re.IGNORECASE)


def advise(host: Host) -> Advice:
    name = host.arguments.server or next(iter(host.spec.servers))
    if name not in host.spec.servers:
        raise BadInput(f"{host.spec.name} has the servers {', '.join(host.spec.servers)}.", "Name one with --server.")
    settings, engine, facts = flags.lifted(host.spec.servers[name]), host.engine_of(name), host.facts
    if engine.backend == "cpu":  # a card that is not in use yet is part of the advice
        engine = replace(engine, backend=backend_for(facts.gpus, has_rocm=False))
    asked = [ModelSource(source=each) for each in host.arguments.other_models]
    found = Advice()
    shapes = _shapes(host, (asked or settings.model)[0], found)
    companions = {
        r: s
        for r in ROLES[1:]
        if not asked and (s := peek.shape_of(host, settings.sources(r), host.arguments.hf_token))
    }
    trained = next(iter(shapes.values())).trained_context or USUAL_CONTEXT
    found.context = host.arguments.context or settings.context or min(trained, USUAL_CONTEXT)
    if found.context > trained:
        host.reporter.warn(f"The model was trained on {trained} tokens of context, and gets worse beyond that.")
    space = room.room_for(host, engine, list(room.neighbours(host, name)))
    host.reporter.progress("measuring the memory's speed")
    bandwidth = read_bandwidth(facts.cores.logical, spare_memory(host))
    for source, shape in sorted(shapes.items(), key=lambda item: item[1].size):
        tenant = room.Tenant(replace(settings, context=found.context), engine, {"model": shape, **companions})
        found.choices.append(advice.assess(_short_name(source), source, tenant, space, bandwidth))
    found.statements += _grounds(space, bandwidth)
    _recommend(host, found, engine.backend, (host.arguments.concurrency or settings.parallel or 1) > 1)
    return found


def _shapes(host: Host, source: ModelSource, found: Advice) -> dict[str, Shape]:
    readers: dict[str, Callable[[], Shape]] = {
        title_of(source): partial(peek.shape_at, host, source, host.arguments.hf_token)
    }
    if reference := parse_hub(source.source):
        try:
            files = hub.list_files(reference, source.revision, host.spec.hf_endpoint, host.arguments.hf_token)
        except Refused as refusal:
            raise hub.explain(refusal, reference) from None
        if not (models := hub.main_models(hub.gguf_models(files))):
            raise BadInput(f"{reference.repository} has no GGUF file.", "Name a repository of its quantisations.")
        readers = {
            f"hf:{reference.repository}/{path}": partial(lambda p: peek.shape_of_remotes(hub.parts_in(files, p)), path)
            for path in models
        }
    shapes = {}
    with ThreadPoolExecutor(HEADERS_AT_ONCE) as pool:
        for done, (title, reading) in enumerate({title: pool.submit(read) for title, read in readers.items()}.items()):
            host.reporter.progress("reading headers", done, len(readers))
            try:
                shapes[title] = reading.result()
            except (Failure, OSError) as error:
                found.unreadable.append(as_failure(error).cause)
    if not shapes:
        raise BadInput("\n".join(found.unreadable[:3]), "Name a GGUF file on the host, a URL or hf:OWNER/REPO.")
    return shapes


def _short_name(source: str) -> str:
    stem = SPLIT.sub("", PurePosixPath(source).name).removesuffix(".gguf")
    named = QUANTISATION.search(stem)
    return named[1] if named else stem


def _grounds(space: room.Room, bandwidth: float | None) -> list[Statement]:
    memory = f"{size_text(max(0, space.ram))} of RAM" + (f" and {size_text(space.vram)} of VRAM" if space.vram else "")
    speed = f"Speeds are {advice.SHARE_OF_BANDWIDTH:.0%} of what the memory allows"
    speed += f", with a GPU's taken as {advice.GPU_BANDWIDTH / 1e9:.0f} GB/s" if space.vram else ""
    return [
        Statement(f"The system and any other servers leave {memory}.", "computed"),
        *([Statement(f"The host reads its RAM at {bandwidth / 1e9:.1f} GB/s.", "measured")] if bandwidth else []),
        Statement("Weights and KV cache follow from each file's header; compute buffers are an estimate.", "computed"),
        Statement(f"{speed}. The bench task measures the real ones.", "rule of thumb"),
    ]


def _recommend(host: Host, found: Advice, backend: str, concurrent: bool) -> None:
    if not (chosen := advice.best(found.choices)):
        found.statements.append(Statement(f"Nothing here fits with a context of {found.context}.", "computed"))
        return
    (choice, why), usable = chosen, []
    for name, engine in ENGINES.items():
        with suppress(BadInput):
            engine.usable_features(host.facts.cpu)
            engine.require_backend(backend, cards_for(backend, host.facts.gpus))
            usable.append(name)
    found.model, found.cache_type = choice.source, choice.cache_type
    found.runtime, because = advice.runtime_for(choice, concurrent, usable)
    cost = "it is exact, and there is room" if choice.cache_type == "f16" else "it saves memory, and q8_0 costs little"
    found.statements += [
        Statement(f"Take {choice.name}: {why}.", "rule of thumb"),
        Statement(f"Keep the KV cache in {choice.cache_type}: {cost}.", "rule of thumb"),
        Statement(f"Serve it with {found.runtime}: {because}.", "rule of thumb"),
    ]
