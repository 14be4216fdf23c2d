"""The host's part in a benchmark. The controller decides whose turn it is."""

from ..hardware.bandwidth import read_bandwidth
from ..host import Host
from ..measure.stopwatch import Endpoint
from ..measure.work import Timing
from ..models.shape import Shape
from ..servers import serving
from ..sizing.usage import spare_memory
from ..spec.answers import Limits
from ..store.state import Generation
from .choosing import chosen_chat_server
from .queries import SpeedLimits, TimeRequests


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
