"""What holds a server's generation back, and which lever is left."""

from dataclasses import dataclass
from typing import Literal

from llamawright.agent.answers import Limits

Bound = Literal["memory", "compute", "overhead"]
NEAR_THE_LIMIT = 0.7


@dataclass(frozen=True)
class Diagnosis:
    bandwidth: float
    bytes_per_token: int
    limit: float  # tokens a second
    share: float
    bound: Bound
    lever: str


def diagnose(limits: Limits, depth: int, prompt: float, generation: float) -> Diagnosis | None:
    size = limits.bytes_per_token[str(depth)]
    if not limits.bandwidth or not size:
        return None
    limit = limits.bandwidth / size
    share = generation / limit
    # A prompt reads the weights once for many tokens, so its speed is that of the arithmetic alone.
    arithmetic = generation / prompt
    parts: dict[Bound, float] = {"memory": share, "compute": arithmetic, "overhead": 1 - share - arithmetic}
    bound = max(parts, key=parts.__getitem__)
    return Diagnosis(limits.bandwidth, size, limit, share, bound, _lever(bound, share, limits))


def _lever(bound: Bound, share: float, limits: Limits) -> str:
    if limits.hidden_vectors:
        return "This VM has no AVX2. If its node has, set the VM's CPU type to `host`."
    if bound == "memory" and (share >= NEAR_THE_LIMIT or limits.tuned):
        guessing = "" if limits.speculating else "speculation, which `tune` tries, "
        return f"Only reading less for each token helps: {guessing}a smaller quantisation, or faster memory."
    if not limits.tuned:
        tried = "the other engine and repacking" if bound == "compute" else "threads, huge pages and the other engine"
        return f"Run `tune`, which tries {tried}."
    if bound == "compute":
        return "More cores would help, or a quantisation that is cheaper to unpack, such as Q4_0 or Q8_0."
    return "Little is left to set. Look for other load on the machine; a very small model stays below the limit."
