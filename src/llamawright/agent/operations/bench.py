"""The host's part in a benchmark. The controller decides whose turn it is."""

from ..answers import Limits
from ..hardware.bandwidth import read_bandwidth
from ..host import Host
from ..measure.stopwatch import Endpoint
from ..measure.work import Timing
from ..models.shape import Shape
from ..servers import serving
from ..sizing.usage import spare_memory
from .queries import chosen_chat_server


def time(host: Host) -> list[Timing]:
    """All of the requests at once."""
    assert host.arguments.work
    generation = host.state.incumbents()[chosen_chat_server(host)]
    return Endpoint.of(serving.public_client_of(generation)).time_together(host.arguments.work.questions)


def limits(host: Host) -> Limits:
    generation, facts = host.state.incumbents()[chosen_chat_server(host)], host.facts
    settings, shape = generation.settings, Shape.of(generation.model)
    caches = (settings.cache_type_k, settings.cache_type_v)
    return Limits(
        context=serving.public_client_of(generation).context(),
        bandwidth=None if generation.on_gpu else read_bandwidth(facts.cores.logical, spare_memory(host)),
        bytes_per_token={
            str(depth): shape.weights_read_per_token() + shape.cache_read_per_token(depth, *caches)
            for depth in host.arguments.depths
        },
        speculating=bool(settings.speculating),
        tuned=generation.tuning is not None,
        hidden_vectors=facts.cpu.virtual and facts.cpu.architecture == "x86_64" and "avx2" not in facts.cpu.flags,
    )
