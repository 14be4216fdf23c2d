"""The memory that servers use now, and whether a second copy of one fits beside the first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..hardware.gpu import Gpu, cards_for, memory_used_by, read_gpus
from ..hardware.resources import parse_sizes, read_memory
from ..host import Host
from ..models import footprint
from ..store.programs import service_of
from ..store.state import Generation
from ..system.files import read_text
from .room import MemoryDemand

HEADROOM = 1.1


@dataclass(frozen=True)
class MemoryInUse:
    ram: int  # bytes, with the weights that are mapped
    vram: int = 0  # also where no driver tells


def memory_in_use(host: Host, name: str) -> MemoryInUse | None:
    """Return what the server takes now, as its owner is shown it, or None if it has no process."""
    pid = host.supervisor.pid(service_of(name))
    usage = memory_of_process(pid) if pid else {}
    if not pid or not usage:
        return None
    generation = host.state.generation_to_run(name)
    vram = memory_used_by(pid) if generation and generation.on_gpu else 0
    return MemoryInUse(usage.get("VmRSS", 0) + usage.get("HugetlbPages", 0), vram)


def memory_of_process(pid: int) -> dict[str, int]:
    """Return the sizes in the process's /proc status, in bytes."""
    return parse_sizes(read_text(f"/proc/{pid}/status"))


def memory_of(host: Host, name: str) -> dict[str, int]:
    pid = host.supervisor.pid(service_of(name))
    return memory_of_process(pid) if pid else {}


def spare_memory(host: Host) -> int:
    """Return the bytes that can be used without slowing a server.

    The kernel counts mapped weights as available, but a server that lost them would crawl.
    """
    mapped = 0
    for name in host.state.incumbents():
        usage = memory_of(host, name)
        mapped += max(0, usage.get("RssFile", 0) - usage.get("VmLck", 0))
    return read_memory().available - mapped


def two_copies_fit(host: Host, name: str, candidate: Generation) -> bool:
    """Whether the candidate fits beside the server's incumbent."""
    return _fits(host, name, candidate, own_weights(candidate, host.state.incumbents()[name]))


def other_settings_fit(host: Host, name: str) -> bool:
    """Whether the incumbent fits beside itself with other settings, which may share no weights."""
    incumbent = host.state.incumbents()[name]
    return _fits(host, name, incumbent, _weights_of(incumbent))


def trials_fit(host: Host, name: str, trials: Sequence[MemoryDemand], same_model: bool) -> bool:
    """Whether short trials fit beside the incumbent, with the mapped weights that they share."""
    is_on_a_gpu = any(trial.engine.backend != "cpu" for trial in trials)
    if len(trials) == 1 and (host.spec.gate.side_by_side is not None or is_on_a_gpu):
        return other_settings_fit(host, name)
    if is_on_a_gpu or host.spec.gate.side_by_side is False:
        return False
    held = memory_of(host, name).get("RssFile", 0) if same_model else 0
    needed = 0
    for trial in trials:
        mapped = footprint.mapped_bytes(trial.shapes["model"], trial.in_effect, trial.engine_name)
        needed += trial.needs.total - min(mapped, held)
    return needed * HEADROOM < spare_memory(host)


def fits_beside_process(host: Host, candidate: Generation, pid: int) -> bool:
    """Whether the candidate fits beside a server that is none of ours."""
    if host.spec.gate.side_by_side is not None:
        return host.spec.gate.side_by_side
    usage = memory_of_process(pid)
    needed = _weights_of(candidate) + usage.get("RssAnon", 0)
    spare = read_memory().available - usage.get("RssFile", 0)
    cards = cards_for(candidate.engine.backend, read_gpus())
    return _holds_a_copy(needed, spare, cards)


def own_weights(candidate: Generation, incumbent: Generation) -> int:
    """Count the bytes of weights that the candidate cannot share with the incumbent."""
    same_engine = candidate.build.engine == incumbent.build.engine
    if not same_engine or candidate.settings != incumbent.settings:
        return _weights_of(candidate)
    shared = {model.identity for model in incumbent.models}
    return sum(model.size for model in candidate.models if model.identity not in shared)


def has_room(weights: int, usage: Mapping[str, int], spare: int, cards: tuple[Gpu, ...]) -> bool:
    """Decide by the incumbent's private memory, the best guide to what a copy will take."""
    private = sum(usage.get(kind, 0) for kind in ("RssAnon", "RssShmem", "VmSwap"))
    return _holds_a_copy(private + weights, spare, cards)


def _holds_a_copy(ram: int, spare: int, cards: tuple[Gpu, ...]) -> bool:
    """Whether there is that much RAM, and each card has room for as much again as it holds.

    Built-in graphics borrow what they lack from the system, where no process shows it.
    """
    needed = ram * HEADROOM
    for card in cards:
        lacking = card.memory_used * HEADROOM - (card.memory - card.memory_used)
        to_borrow = max(0, lacking + card.borrowed * HEADROOM)
        if card.integrated and card.borrowed + to_borrow >= card.borrowable:
            return False
        if not card.integrated and lacking >= 0:  # as on a card of unknown size
            return False
        needed += to_borrow
    return needed < spare


def _fits(host: Host, name: str, candidate: Generation, weights: int) -> bool:
    if host.spec.gate.side_by_side is not None:
        return host.spec.gate.side_by_side
    cards = cards_for(candidate.engine.backend, read_gpus()) if candidate.on_gpu else ()
    return has_room(weights, memory_of(host, name), spare_memory(host), cards)


def _weights_of(generation: Generation) -> int:
    return sum(model.size for model in generation.models)
