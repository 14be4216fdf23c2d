"""Whether a server that has no room for a second copy can be rebuilt within its limit."""

from ..errors import Inconclusive
from ..host import Host
from ..measure.ratios import FEWEST_PAIRS
from ..measure.speed import TOKENS_PER_WORD
from ..servers import serving
from ..sizing.copies import two_copies_fit
from ..store.state import Generation


class OutOfDowntime(Inconclusive):
    """What is left of `gate.max_downtime` is too little for a trial in the server's place."""


def seconds_for_a_turn(generation: Generation) -> float:
    """A trial in its place takes two loads, an exam and the fewest samples."""
    return 2 * generation.load_seconds + generation.exam_seconds + _sampling_seconds(generation)


def too_long_a_turn(host: Host, generation: Generation, spent: float = 0) -> Inconclusive | None:
    """Say why a trial in the generation's place cannot end in time, if it cannot."""
    needed = spent + seconds_for_a_turn(generation)
    if needed <= host.spec.gate.max_downtime:
        return None
    return OutOfDowntime(
        f"Two copies do not fit in memory, and taking turns needs over {needed:.0f} s of downtime.",
        f"Raise `gate.max_downtime`, to about {2 * needed + 60:.0f}s.",
    )


def obstacle_to_a_rebuild(host: Host, name: str) -> Inconclusive | None:
    """Foresee that from the server as it runs now, before anything is compiled."""
    incumbent = host.state.incumbent(name)
    if incumbent is None or not serving.is_running(host, name):
        return None
    obstacle = too_long_a_turn(host, incumbent)
    return obstacle if obstacle and not two_copies_fit(host, name, incumbent) else None


def _sampling_seconds(generation: Generation) -> float:
    size = generation.workload
    if size is None:
        return 0
    tokens = {"prompt": size.prompt_words * TOKENS_PER_WORD, "generation": size.generated_tokens}
    one_of_each = sum(tokens[phase] / speed for phase, speed in generation.gate_speeds.items())
    return (FEWEST_PAIRS + 1) * one_of_each
