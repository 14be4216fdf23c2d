"""Finding the upstream commit that made a candidate fail, with the gate as the test. Nothing is promoted."""

import math

from .. import history
from ..builds.git import Commit
from ..candidates.candidate import Wanted
from ..errors import BadInput, DoesNotBuild, Failure, Inconclusive, Slow, Unfit, Wrong
from ..gate.bisection import Bisection, Probe, Symptom, narrow
from ..gate.bug_report import bug_report
from ..gate.gate import Gate
from ..generations import garbage
from ..history import Outcome
from ..host import Host
from ..servers import serving, transitions
from ..sizing.copies import two_copies_fit
from .queries import chosen_server

SYMPTOMS: dict[type, Symptom] = {
    DoesNotBuild: "does not build",
    Wrong: "wrong",
    Slow: "slow",
    Inconclusive: "undecided",
}


def pending(host: Host) -> list[str]:
    name = chosen_server(host)
    incumbent = host.state.incumbents()[name]
    changes = [
        f"search the commits from {incumbent.build.label} to {_bad(host, name)[:12]}, compiling and trying each"
    ]
    if serving.is_running(host, name) and not two_copies_fit(host, name, incumbent):
        changes.append(f"stop `{name}` for each trial, since two copies do not fit")
    return changes


def apply(host: Host) -> Bisection:
    name = chosen_server(host)
    incumbent = host.state.incumbents()[name]
    # The incumbent's own settings, so that only the commit differs.
    wanted = Wanted(host, name, incumbent.settings, incumbent.engine, incumbent.tuning)
    commits = wanted.source.between(incumbent.build.commit, bad := _bad(host, name))
    if not commits:
        raise BadInput(
            f"{bad[:12]} is not newer than the commit that is serving.",
            "Name a newer one with --bad.",
        )
    transitions.revive(host, name)
    host.reporter.note(
        f"{len(commits)} commit(s), which takes about {1 + math.ceil(math.log2(len(commits)))} builds"
    )
    found = Bisection(name, incumbent.build.commit)

    def judge(commit: Commit) -> Symptom:
        probe = _probe(wanted, commit)
        found.probes.append(
            probe := _probe(wanted, commit) if probe.symptom == "undecided" else probe
        )
        host.reporter.note(
            f"{commit.id[:9]} {commit.subject[:50]}: {probe.symptom.replace('none', 'good')}"
        )
        garbage.collect(host, thorough=False)
        return probe.symptom

    found.symptom = judge(commits[-1])
    if found.symptom in ("none", "undecided"):
        cause = (
            found.probes[0].cause
            or "It passes the gate now, with the settings that are in service."
        )
        raise Failure(
            f"{bad[:12]} shows no fault to search for. {cause}", "Run rebuild to try it again."
        )
    found.culprits = narrow(commits, found.symptom, judge)
    found.report = bug_report(host, incumbent, found)
    return found


def _bad(host: Host, name: str) -> str:
    if host.arguments.bad:
        return host.arguments.bad
    serving_now = host.state.incumbents()[name].build.commit
    for outcome in (
        each for run in reversed(history.read(host.layout.history)) for each in run.final_outcomes
    ):
        if (
            outcome.server == name
            and outcome.verdict == "rejected"
            and outcome.commit not in (None, serving_now)
        ):
            return str(outcome.commit)
    raise BadInput(
        f"No commit has been rejected for `{name}`.", "Name the one that is at fault with --bad."
    )


def _probe(wanted: Wanted, commit: Commit) -> Probe:
    try:
        build = wanted.build(commit.id)
        candidate = wanted.assemble(
            build, wanted.host.state.incumbents()[wanted.name].models_by_role
        )
        Gate(wanted.host, wanted.name, candidate, Outcome(wanted.name)).judge(against_record=False)
    except (Unfit, Inconclusive) as failure:
        return Probe(commit, SYMPTOMS.get(type(failure), "does not run"), failure.cause)
    return Probe(commit, "none")
