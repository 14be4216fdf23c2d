"""What an unset setting means on this machine, where we know better than the engines."""

from dataclasses import replace

from ..hardware.facts import Facts
from ..spec import DRAFTING, EngineSpec, ServerSpec
from .ik_llama_cpp import IkLlamaCpp

# Repacked weights are private memory, and the gate needs room for two copies and their caches.
MEMORY_FOR_REPACKING = 3
LOAD_FLAGS = {"-rtr", "--run-time-repack", "--mlock", "--no-mmap"}
# With this, malloc advises the kernel to use huge pages.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def with_defaults(server: ServerSpec, engine: EngineSpec, facts: Facts, weights: int) -> ServerSpec:
    """Fill in `repack` and `huge_pages` where they are unset. `weights` is in bytes."""
    if server.repack is None and engine.name == IkLlamaCpp.name:
        loading_chosen = server.load_mode not in (None, "none") or LOAD_FLAGS & set(server.args)
        has_room = weights * MEMORY_FOR_REPACKING < facts.memory.total
        server = replace(server, repack=engine.backend == "cpu" and not loading_chosen and has_room)
    return replace(server, huge_pages=server.huge_pages is not False)


def environment_for(server: ServerSpec) -> dict[str, str]:
    return HUGE_PAGES if server.huge_pages else {}


def for_a_quick_start(server: ServerSpec, engine: EngineSpec) -> dict[str, str]:
    """Spare llama.cpp the load that it makes only to measure, where it has nothing to choose.

    Unlike a flag, a variable yields to `args`, and an older build ignores it.
    """
    may_have_devices = engine.backend != "cpu" or engine.cmake or "--rpc" in server.args
    if engine.name == IkLlamaCpp.name or may_have_devices or not server.context:
        return {}
    return {"LLAMA_ARG_FIT": "off"}


def uses_draft(server: ServerSpec) -> bool:
    return server.speculation in (None, *DRAFTING)
