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
    contenders: Sequence[Contender], cases: Sequence[Case], work: Work | None, count: int, reporter: Reporter
) -> Result:
    for each in contenders:
        reporter.progress(f"warming up {each.name}")
        rounds.warm_up(each)
    result = Result()
    for case in cases:
        figures = figures_of(rounds.run_heat(contenders, case, work, count, reporter))
        title = rounds.title_of(case, work)
        result.cases.append(CaseResult(title, case.depth, case.concurrency, figures, did_the_same_work(figures)))
    first = result.cases[0]
    for each in contenders:
        values = first.servers[each.name].values
        if each.limits and first.depth and {"prompt", "generation"} <= values.keys():
            found = diagnose(each.limits, first.depth, values["prompt"].value, values["generation"].value)
            result.diagnoses |= {each.name: found} if found else {}
    return result
