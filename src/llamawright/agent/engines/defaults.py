"""What an unset setting means on this machine, where we know better than the engines."""

from dataclasses import replace

from ..hardware.facts import Facts
from ..spec import EngineSpec, ServerSpec

# Repacked weights are private memory, and the gate needs room for two copies and their caches.
MEMORY_FOR_REPACKING = 3
LOAD_FLAGS = {"-rtr", "--run-time-repack", "--mlock", "--no-mmap"}
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}  # malloc then advises the kernel to use them


def with_defaults(server: ServerSpec, engine: EngineSpec, facts: Facts, weights: int) -> ServerSpec:
    if server.repack is None and engine.name == "ik_llama.cpp":
        undirected = server.load_mode in (None, "none") and not LOAD_FLAGS & set(server.args)
        roomy = weights * MEMORY_FOR_REPACKING < facts.memory.total
        server = replace(server, repack=engine.backend == "cpu" and undirected and roomy)
    return replace(server, huge_pages=server.huge_pages is not False)


def environment_for(server: ServerSpec) -> dict[str, str]:
    return HUGE_PAGES if server.huge_pages else {}


def uses_draft(server: ServerSpec) -> bool:
    return server.speculation in (None, "draft", "mtp")
