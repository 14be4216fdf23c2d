"""Finding the commit that made a candidate fail, with the gate as the test. Nothing is promoted."""

import math

from ..builds.git import Commit
from ..errors import BadInput, DoesNotBuild, Failure, Inconclusive, Slow, Unfit, Wrong
from ..gate.bisection import Bisection, Probe, Symptom, narrow
from ..gate.bug_report import bug_report
from ..gate.gate import Gate
from ..generations import garbage
from ..generations.candidate import Wanted
from ..host import Host
from ..servers import serving, transitions
from ..sizing.copies import two_copies_fit
from ..store import history
from ..store.history import Outcome
from .changes import Bisect
from .choosing import chosen_server
from .operation import Planned

SYMPTOMS: dict[type, Symptom] = {
    DoesNotBuild: "does not build",
    Slow: "slow",
    Inconclusive: "undecided",
}


def pending(host: Host, asked: Bisect) -> list[Planned]:
    name = chosen_server(host, asked.server)
    incumbent = host.state.incumbents()[name]
    bad = asked.bad or _last_rejected(host, name)
    span = f"from {incumbent.build.label} to {bad[:12]}"
    planned = [Planned(f"search the commits {span}, compiling and trying each")]
    if serving.is_running(host, name) and not two_copies_fit(host, name, incumbent):
        stop = f"stop `{name}` for each trial, since two copies do not fit"
        planned.append(Planned(stop, stops_server=True))
    return planned


def apply(host: Host, asked: Bisect) -> Bisection:
    name = chosen_server(host, asked.server)
    incumbent = host.state.incumbents()[name]
    # The incumbent's own settings, so that only the commit differs.
    wanted = Wanted(host, name, incumbent.settings, incumbent.engine, incumbent.tuning)
    bad = asked.bad or _last_rejected(host, name)
    commits = wanted.source.between(incumbent.build.commit, bad)
    if not commits:
        cause = f"{bad[:12]} is not newer than the commit that is serving."
        raise BadInput(cause, "Name a newer one with --bad.")
    transitions.revive(host, name)
    builds = 1 + math.ceil(math.log2(len(commits)))
    host.reporter.note(f"{len(commits)} commit(s), which takes about {builds} builds")
    bisection = Bisection(name, incumbent.build.commit)

    def judge(commit: Commit) -> Symptom:
        probe = _probe(wanted, commit)
        if probe.symptom == "undecided":
            probe = _probe(wanted, commit)
        bisection.probes.append(probe)
        verdict = "good" if probe.symptom == "none" else probe.symptom
        host.reporter.note(f"{commit.id[:9]} {commit.subject[:50]}: {verdict}")
        garbage.collect(host, thorough=False)
        return probe.symptom

    bisection.symptom = judge(commits[-1])
    if bisection.symptom in ("none", "undecided"):
        passes = "It passes the gate now, with the settings that are in service."
        cause = f"{bad[:12]} shows no fault to search for. {bisection.probes[0].cause or passes}"
        raise Failure(cause, "Run rebuild to try it again.")
    bisection.culprits = narrow(commits, bisection.symptom, judge)
    bisection.report = bug_report(host, incumbent, bisection)
    return bisection


def _last_rejected(host: Host, name: str) -> str:
    serving_now = host.state.incumbents()[name].build.commit
    for run in reversed(history.read(host.layout.history)):
        for outcome in run.final_outcomes:
            was_rejected = outcome.server == name and outcome.verdict == "rejected"
            if was_rejected and outcome.commit and outcome.commit != serving_now:
                return outcome.commit
    cause = f"No commit has been rejected for `{name}`."
    raise BadInput(cause, "Name the one that is at fault with --bad.")


def _probe(wanted: Wanted, commit: Commit) -> Probe:
    models = wanted.host.state.incumbents()[wanted.name].models_by_role
    try:
        candidate = wanted.assemble(wanted.build(commit.id), models)
        gate = Gate(wanted.host, wanted.name, candidate, Outcome(wanted.name))
        gate.judge(against_record=False)
    except Wrong as wrong:
        return Probe(commit, "wrong", wrong.cause, wrong.shareable)
    except (Unfit, Inconclusive) as failure:
        symptom = SYMPTOMS.get(type(failure), "does not run")
        return Probe(commit, symptom, failure.cause, shareable_cause=failure.cause)
    return Probe(commit, "none")
