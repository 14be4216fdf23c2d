"""A whole benchmark, and its result as `--json` prints it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from llamawright.agent.measure.work import Work
from llamawright.agent.progress import Reporter
from llamawright.bench import rounds
from llamawright.bench.contenders import Contender
from llamawright.bench.diagnosis import Diagnosis, diagnose
from llamawright.bench.figures import Figures, did_the_same_work, figures_of
from llamawright.bench.rounds import Case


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
