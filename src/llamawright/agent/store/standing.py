"""How a server's threads compete for the cores. The launcher decides it at each start.

Threads meet hundreds of times for each token, and OpenMP has one wait there for 300,000 spins. That
wastes a time slice whenever another has lost its core. One that soon sleeps gives its core away
instead, but may then wake on a core that another of them has. So a server that outweighs its
neighbours binds each thread to a core, and any other spins briefly.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ..hardware import resources
from ..system import priority
from ..system.files import read_text
from .state import Generation

SPINS = "GOMP_SPINCOUNT"
LONG_SPINS = "10000"
SHORT_SPINS = "1000"  # 700 costs an idle machine 5%, and 1200 leaves a shared one half its speed
PLACES = "OMP_PLACES"
VARIABLES = (SPINS, PLACES, "OMP_PROC_BIND")
BINDING_VARIABLES = {PLACES, "OMP_PROC_BIND", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"}
BINDING_FLAGS = {"--numa", "-C", "--cpu-mask", "-Cr", "--cpu-range", "-Cb", "-Crb", "--cpu-strict"}
BINDING_FLAGS |= {"--cpu-mask-batch", "--cpu-range-batch"}


@dataclass(frozen=True)
class Standing:
    nice: int
    environment: dict[str, str]

    @staticmethod
    def at_launch(generation: Generation) -> "Standing":
        nice = os.nice(0)
        places = resources.read_places() if priority.goes_first(nice) else []
        # A spin pauses only on x86, so elsewhere the short count would be no wait at all.
        short = SHORT_SPINS if os.uname().machine == "x86_64" else LONG_SPINS
        cores = resources.read_cores().physical
        return Standing(nice, environment_for(generation, cores, places, short))

    @staticmethod
    def of(pid: int) -> "Standing | None":
        """Read that of a running server."""
        pairs = [
            pair.partition("=") for pair in read_text(f"/proc/{pid}/environ").split("\0") if pair
        ]
        environment = {name: value for name, _, value in pairs if name in VARIABLES}
        try:
            return Standing(os.getpriority(os.PRIO_PROCESS, pid), environment) if pairs else None
        except ProcessLookupError:
            return None


def environment_for(
    generation: Generation, cores: int, places: Sequence[set[int]], short_spins: str
) -> dict[str, str]:
    """Choose OpenMP's variables. `places` has each core's CPUs, if threads may be bound to them."""
    own = generation.settings.environment
    threads = _count(generation, "-t", "--threads") or cores
    batch_threads = _count(generation, "-tb", "--threads-batch") or threads
    # Two servers with fewer threads than cores would both be bound to the first ones.
    fills_them = threads == len(places) > 1 and threads <= batch_threads <= sum(map(len, places))
    has_other_threads = generation.on_gpu or generation.engine.openblas  # which one core would get
    is_placed = BINDING_VARIABLES & own.keys() or BINDING_FLAGS & set(generation.arguments)
    environment = {}
    if fills_them and not (has_other_threads or is_placed):
        listed = ["{" + ",".join(map(str, sorted(place))) + "}" for place in places]
        environment = {PLACES: ",".join(listed), "OMP_PROC_BIND": "close"}
    if "OMP_WAIT_POLICY" not in own:
        environment[SPINS] = LONG_SPINS if environment or threads < cores else short_spins
    return environment


def _count(generation: Generation, *flags: str) -> int | None:
    words = generation.arguments
    given = [value for flag, value in pairwise(words) if flag in flags and value.isdigit()]
    return int(given[-1]) if given else None
