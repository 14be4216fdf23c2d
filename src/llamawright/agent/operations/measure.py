"""Measuring a server and other files of its model. What is served does not change."""

from contextlib import suppress
from dataclasses import replace

from ..engines.ik_llama_cpp import IkLlamaCpp
from ..engines.llama_cpp import LlamaCpp
from ..errors import Failure
from ..generations import overlay
from ..generations.candidate import Wanted
from ..hardware.bandwidth import read_bandwidth
from ..host import Host
from ..measure.stopwatch import Endpoint
from ..measure.work import Timing
from ..models import hub
from ..models.reference import parse_hub
from ..models.shape import Shape
from ..models.store import sources_key, title_of
from ..servers import serving
from ..sizing.copies import spare_memory
from ..spec import ModelSource
from ..spec.answers import Limits
from ..store.codec import chosen_fields, plain
from ..store.records import Journal, Quantisation, Quantisations, Values
from ..store.state import Generation
from ..tuning import quantisations
from ..tuning.trial_runs import TrialRuns
from . import tune
from .changes import Quantise
from .choosing import chosen_chat_server
from .operation import Planned
from .queries import SpeedLimits, TimeRequests

# Each with its bits for a weight, roughly.
USUAL_TYPES = {
    LlamaCpp.name: {"Q6_K": 6.6, "Q5_K_M": 5.7, "Q4_K_M": 4.9, "Q4_0": 4.6, "IQ4_XS": 4.4},
    IkLlamaCpp.name: {"Q6_K": 6.6, "Q5_K_M": 5.7, "Q4_K_M": 4.9, "Q4_0": 4.6, "IQ4_KS": 4.4},
}
CLEARLY_SMALLER = 0.95
NEARLY_LOSSLESS_BITS = 6.5
ORIGINAL = "Q8_0"  # what is fetched to quantise from, where the served file has lost too much


def time_together(host: Host, asked: TimeRequests) -> list[Timing]:
    client = serving.public_client_of(_generation(host, asked.server))
    return Endpoint.of(client).time_together(asked.questions)


def limits(host: Host, asked: SpeedLimits) -> Limits:
    generation = _generation(host, asked.server)
    context = serving.public_client_of(generation).context()
    bandwidth = None
    if not generation.on_gpu:
        bandwidth = read_bandwidth(host.facts.cores.logical, spare_memory(host))
    cpu = host.facts.cpu
    return Limits(
        context=context,
        bandwidth=bandwidth,
        bytes_per_token=_bytes_per_token(generation, asked.depths),
        speculating=bool(generation.settings.speculating),
        tuned=generation.tuning is not None,
        hidden_vectors=cpu.virtual and cpu.architecture == "x86_64" and "avx2" not in cpu.flags,
    )


def _generation(host: Host, server: str | None) -> Generation:
    return host.state.incumbents()[chosen_chat_server(host, server)]


def _bytes_per_token(generation: Generation, depths: tuple[int, ...]) -> dict[str, int]:
    shape = Shape.of(generation.model)
    weights = shape.weights_read_per_token()
    caches = (generation.settings.cache_type_k, generation.settings.cache_type_v)
    return {str(depth): weights + shape.cache_read_per_token(depth, *caches) for depth in depths}


def pending_quantise(host: Host, asked: Quantise) -> list[Planned]:
    served = tune.as_served(host, asked.server)
    types = ", ".join(_types(host.state.incumbents()[served.name], asked))
    planned = [Planned(f"get or make {types}, and measure each on `{asked.work.name}`")]
    return planned + tune.stops_for_trials(host, served.name)


def apply_quantise(host: Host, asked: Quantise) -> Quantisations:
    served = tune.as_served(host, asked.server)
    incumbent = host.state.incumbents()[served.name]
    work = quantisations.for_comparing(asked.work)
    base = replace(tune.untuned(served), hub_token=asked.hub_token, work=asked.work)
    trial_runs = TrialRuns(base, work, Journal(), may_stop=asked.may_stop)
    tuned = served.tuning.values if served.tuning else {}
    files = [Quantisation(incumbent.model.name, values={}, size=incumbent.model.size)]
    for kind in _types(incumbent, asked):
        source = _source_for(served, incumbent, kind, asked.hub_token)
        files.append(_get(trial_runs, tuned, kind, source))
    recommended = quantisations.measure(trial_runs, tuned, files)
    return Quantisations(served.name, work.name, files, recommended)


def _types(incumbent: Generation, asked: Quantise) -> list[str]:
    if asked.types:
        return list(dict.fromkeys(asked.types))
    usual = USUAL_TYPES[incumbent.build.engine]
    bits = _bits(incumbent)
    if smaller := [kind for kind, its_bits in usual.items() if its_bits < CLEARLY_SMALLER * bits]:
        return smaller
    cause = f"{incumbent.model.name} has {bits:.1f} bits a weight, and no usual type has fewer."
    raise Failure(cause, "Name some with --types, such as IQ3_XXS.")


def _bits(incumbent: Generation) -> float:
    shape = Shape.of(incumbent.model)
    return 8 * shape.size / max(1, shape.header.parameters)


def _source_for(served: Wanted, incumbent: Generation, kind: str, token: str | None) -> ModelSource:
    """Choose the repository's own file of that type, or else what to make one from."""
    sources = served.settings.model
    source = next((one for one in sources if title_of(one) == incumbent.model.origin), sources[0])
    reference = parse_hub(source.source)
    if reference is None:
        return replace(source, quantise=kind)
    repository = replace(source, sha256=(), quantise=None)
    files = hub.list_files(served.host, reference, source.revision, token)

    def has(quantisation: str) -> bool:
        with suppress(hub.NotThere):
            wanted = replace(reference, quantisation=quantisation, file=None)
            return bool(hub.choose_gguf(files, wanted))
        return False

    if has(kind):
        return replace(repository, source=f"hf:{reference.repository}:{kind}")
    is_good_enough = source.quantise or _bits(incumbent) >= NEARLY_LOSSLESS_BITS
    if not is_good_enough and (has(ORIGINAL) or hub.files_to_convert(files)):
        return replace(repository, source=f"hf:{reference.repository}:{ORIGINAL}", quantise=kind)
    return replace(source, quantise=kind)


def _get(trial_runs: TrialRuns, tuned: Values, kind: str, source: ModelSource) -> Quantisation:
    """Get the file, and keep it for the owner to choose. One that cannot be had says why."""
    host = trial_runs.host
    file = Quantisation(kind, {"model": plain(chosen_fields(source))})
    try:
        model = trial_runs.setups.on_trial(tuned | file.values).model
    except Failure as failure:
        file.note = failure.cause
        return file
    file.size = model.size
    server = host.state.servers[trial_runs.base.name]
    in_place_of = trial_runs.setups.incumbent.model.identity
    offered = {*server.offers.get(in_place_of, ()), sources_key(host, [source])}
    server.offers = {in_place_of: sorted(offered)}
    host.save()
    if not all(map(LlamaCpp().knows_tensor_type, Shape.of(model).header.types)):
        file.values[overlay.NAME] = IkLlamaCpp.name
    return file
