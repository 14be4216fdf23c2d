"""A whole benchmark, and its result as `--json` prints it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from llamawright.agent.measure.work import Work
from llamawright.agent.progress import Reporter
from llamawright.agent.spec.answers import Limits
from llamawright.bench import rounds
from llamawright.bench.contenders import Contender
from llamawright.bench.figures import Figures, did_the_same_work, figures_of
from llamawright.bench.rounds import Case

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


@dataclass(frozen=True)
class CaseResult:
    title: str
    depth: int | None
    concurrency: int
    servers: dict[str, Figures]
    same_work: bool  # whether the answers were of about the same length


@dataclass
class Result:
    cases: list[CaseResult] = field(default_factory=list)
    diagnoses: dict[str, Diagnosis] = field(default_factory=dict)  # at the first depth


def run_bench(
    contenders: Sequence[Contender],
    cases: Sequence[Case],
    work: Work | None,
    count: int,
    reporter: Reporter,
) -> Result:
    """Run `count` rounds of each case, and diagnose each contender from the first case."""
    for contender in contenders:
        reporter.progress(f"warming up {contender.name}")
        rounds.warm_up(contender)
    results = []
    for case in cases:
        heat = rounds.run_heat(contenders, case, work, count, reporter)
        figures = figures_of(heat)
        result = CaseResult(
            title=rounds.title_of(case, work),
            depth=case.depth,
            concurrency=case.concurrency,
            servers=figures,
            same_work=did_the_same_work(figures),
        )
        results.append(result)
    return Result(results, _diagnoses(contenders, results[0]))


def _diagnoses(contenders: Sequence[Contender], case: CaseResult) -> dict[str, Diagnosis]:
    """Diagnose the contenders whose limits and both speeds are known."""
    diagnoses = {}
    for contender in contenders:
        values = case.servers[contender.name].values
        prompt = values.get("prompt")
        generation = values.get("generation")
        if not (contender.limits and case.depth and prompt and generation):
            continue
        if diagnosis := diagnose(contender.limits, case.depth, prompt.value, generation.value):
            diagnoses[contender.name] = diagnosis
    return diagnoses
