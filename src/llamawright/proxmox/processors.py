"""What each CPU type lets a guest see, and the best one that several nodes can run.

Nothing here does I/O.
"""

from collections.abc import Collection

from llamawright.agent.hardware.cpu import Cpu
from llamawright.agent.hardware.isa import features_of, hidden_features

V2 = frozenset(("pni", "ssse3", "sse4_1", "sse4_2", "popcnt", "aes"))
V3 = V2 | {"avx", "avx2", "fma", "f16c", "bmi1", "bmi2", "abm", "movbe", "xsave"}
V4 = V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
FLAGS_BY_TYPE: dict[str, frozenset[str]] = {  # the best first
    "x86-64-v4": V4,
    "x86-64-v3": V3,
    "x86-64-v2-AES": V2,
    "x86-64-v2": V2 - {"aes"},
    "kvm64": frozenset(),
    "qemu64": frozenset(),
}


def shared_type(nodes: Collection[Cpu]) -> str:
    """The best CPU type that all can run. `host` migrates only between CPUs that are the same."""
    if len(set(nodes)) == 1:
        return "host"
    return best_generic_type(nodes)


def best_generic_type(nodes: Collection[Cpu]) -> str:
    """The best CPU type, other than `host`, that all can run."""
    return next(name for name in FLAGS_BY_TYPE if all(can_run(node, name) for node in nodes))


def can_run(node: Cpu, cpu_type: str) -> bool:
    return FLAGS_BY_TYPE.get(cpu_type, frozenset()) <= set(node.flags)


def hidden_by(cpu_type: str, node: Cpu) -> list[str]:
    """The node's features that a guest of that CPU type does not see.

    Nothing for a type that we have no table for; the guest's own flags tell then.
    """
    shown = FLAGS_BY_TYPE.get(cpu_type, node.flags)
    return hidden_features(Cpu("x86_64", cpu_type, tuple(shown)), node.flags)


def cost_of(cpu_type: str, node: Cpu) -> str:
    """Say what the CPU type costs on that node, in words that follow "it" or "which"."""
    hidden = hidden_by(cpu_type, node)
    if not hidden:
        return "costs no instruction that the engines use"
    names = ", ".join(hidden)
    if "AVX2" in hidden:
        return f"hides {names}; expect less than half the speed, and no ik_llama.cpp"
    return f"hides {names}, which speed up prompts"


def rank(node: Cpu) -> int:
    """A score that grows with the features that the engines can use."""
    return len(features_of(node))
