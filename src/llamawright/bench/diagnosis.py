"""What holds a server's generation back, and which lever is left."""

from dataclasses import dataclass
from typing import Literal

from llamawright.agent.spec.answers import Limits

Bound = Literal["memory", "compute", "overhead"]
NEAR_THE_LIMIT = 0.7  # as a share of it


@dataclass(frozen=True)
class Diagnosis:
    bandwidth: float
    bytes_per_token: int
    limit: float  # tokens a second
    share: float  # of the limit that generation reaches
    bound: Bound
    lever: str


def diagnose(limits: Limits, depth: int, prompt: float, generation: float) -> Diagnosis | None:
    """Find from the two speeds what takes most of a token's time. None if no limit is known."""
    bytes_per_token = limits.bytes_per_token[str(depth)]
    if not limits.bandwidth or not bytes_per_token:
        return None
    limit = limits.bandwidth / bytes_per_token
    memory_share = generation / limit
    # A prompt reads the weights once for many tokens, so its speed is that of the arithmetic alone.
    compute_share = generation / prompt
    shares: dict[Bound, float] = {
        "memory": memory_share,
        "compute": compute_share,
        "overhead": 1 - memory_share - compute_share,
    }
    bound = max(shares, key=lambda part: shares[part])
    return Diagnosis(
        bandwidth=limits.bandwidth,
        bytes_per_token=bytes_per_token,
        limit=limit,
        share=memory_share,
        bound=bound,
        lever=_lever(bound, memory_share, limits),
    )


def _lever(bound: Bound, share: float, limits: Limits) -> str:
    """What the user could do next for more speed."""
    if limits.hidden_vectors:
        return "This VM has no AVX2. If its node has, set the VM's CPU type to `host`."
    if bound == "memory" and (share >= NEAR_THE_LIMIT or limits.tuned):
        speculation = "" if limits.speculating else "speculation, which `tune` tries, "
        return (
            "Only reading less for each token helps: "
            f"{speculation}a smaller quantisation, or faster memory."
        )
    if not limits.tuned:
        if bound == "compute":
            return "Run `tune`, which tries the other engine and repacking."
        return "Run `tune`, which tries threads, huge pages and the other engine."
    if bound == "compute":
        return (
            "More cores would help, "
            "or a quantisation that is cheaper to unpack, such as Q4_0 or Q8_0."
        )
    return (
        "Little is left to set. "
        "Look for other load on the machine; a very small model stays below the limit."
    )
