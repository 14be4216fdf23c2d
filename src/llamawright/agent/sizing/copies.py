"""Whether a second copy of a server fits beside the first."""

from collections.abc import Mapping

from ..hardware.gpu import Gpu, cards_for, read_gpus
from ..host import Host
from ..state import Generation
from .usage import memory_of, spare_memory

HEADROOM = 1.1


def two_copies_fit(host: Host, name: str, candidate: Generation, incumbent: Generation) -> bool:
    if host.spec.gate.side_by_side is not None:
        return host.spec.gate.side_by_side
    gpus = cards_for(candidate.engine.backend, read_gpus()) if candidate.on_gpu else ()
    return has_room(candidate, incumbent, memory_of(host, name), spare_memory(host), gpus)


def has_room(
    candidate: Generation, incumbent: Generation, usage: Mapping[str, int], spare: int, gpus: tuple[Gpu, ...]
) -> bool:
    """The incumbent is the best guide to what the candidate will take. Only mapped weights are shared."""
    shared = {model.identity for model in incumbent.models}
    unshared = sum(model.size for model in candidate.models if model.identity not in shared)
    private = usage.get("RssAnon", 0) + usage.get("RssShmem", 0) + usage.get("VmSwap", 0)
    same_use = (candidate.build.engine, candidate.settings) == (incumbent.build.engine, incumbent.settings)
    needed = private + (unshared if same_use else sum(model.size for model in candidate.models))
    return needed * HEADROOM < spare and cards_hold_two(gpus)


def cards_hold_two(gpus: tuple[Gpu, ...]) -> bool:
    return all(card.memory_used * (1 + HEADROOM) < card.memory for card in gpus)  # no, where the size is unknown
