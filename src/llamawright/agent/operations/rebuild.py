"""Moving to a newer commit, by hand or by timer, and finding the commit that prevents it."""

import math
import time
from dataclasses import replace

from ..builds.git import Commit
from ..errors import BadInput, DoesNotBuild, Failure, Inconclusive, Slow, Unfit, Wrong
from ..gate.bisection import Bisection, Probe, Symptom, bug_report, narrow
from ..gate.gate import Gate
from ..gate.policy import Purpose
from ..generations import garbage
from ..generations.candidate import Wanted, from_host_file
from ..generations.promote import advance
from ..generations.rejections import was_turned_down
from ..generations.runs import Recorder
from ..host import Host
from ..schedule import timing
from ..schedule.triggers import Due, due_rebuilds, reasons_for
from ..servers import transitions
from ..servers.state import ServerState, is_stopped, state_of
from ..servers.switch import departed, retire
from ..sizing.copies import two_copies_fit
from ..store import history
from ..store.history import Outcome, Run
from ..system import packages
from ..system.clock import wait_until
from .changes import Bisect, Rebuild
from .choosing import chosen_server, require_a_server
from .operation import Planned

LONGEST_UPGRADE = 3600
SYMPTOMS: dict[type, Symptom] = {
    DoesNotBuild: "does not build",
    Slow: "slow",
    Inconclusive: "undecided",
}


def pending_rebuild(host: Host, asked: Rebuild) -> list[Planned]:
    if not asked.if_due:
        require_a_server(host)
        return [Planned("look for a newer commit, and serve its build if it passes")]
    host = host.as_applied()
    if not asked.dry:
        wait_until(lambda: not packages.manager_is_busy(), LONGEST_UPGRADE, 1)
    elif packages.manager_is_busy():
        host.reporter.note("a package upgrade is under way, which a real run would wait for")
    rebuilds = _due(host)
    reasons = reasons_for(rebuilds)
    if not reasons:
        if not asked.dry:
            timing.end_delay(host.layout, "rebuild")
        return []
    is_urgent = any(due.is_urgent for due in rebuilds)
    if why_not_now := timing.reason_to_wait(host, not asked.dry, is_urgent):
        host.reporter.note(f"a rebuild is due ({'; '.join(reasons)}), but {why_not_now}")
        return []
    return [Planned(f"rebuild: {reason}") for reason in reasons]


def apply_rebuild(host: Host, asked: Rebuild) -> Run | None:
    host.consent = asked.consent
    recorder = _if_due(host.as_applied()) if asked.if_due else _by_hand(host)
    if recorder is None:
        return None
    timing.end_delay(host.layout, "rebuild")
    for outcome in recorder.run.final_outcomes:
        if outcome.verdict == "unchanged":
            why = outcome.cause or "there is nothing newer"
            host.reporter.note(f"`{outcome.server}` stays as it is: {why}")
    return recorder.close()


def _due(host: Host) -> list[Due]:
    wanted_now = []
    for due in due_rebuilds(host):
        name = due.wanted.name
        state = state_of(host, name)
        if state is ServerState.STOPPED_BY_HAND:
            host.reporter.note(f"a rebuild of `{name}` is due, but it was stopped by hand")
        elif state is not ServerState.STOPPED:
            wanted_now.append(due)
    return wanted_now


def _by_hand(host: Host) -> Recorder:
    garbage.spare_what_is_asked_for(host)
    recorder = Recorder(host, "rebuild", ["asked for by hand"])
    for wanted in from_host_file(host):
        with recorder.attempt(wanted.name) as outcome:
            if is_stopped(host, wanted.known_as):
                outcome.cause = "it is stopped"
            else:
                own = replace(wanted, needs_own_build=True)
                _move(recorder, own, wanted.source.newest(), Purpose.OWNERS_CHANGE, outcome)
    if recorder.went_well:  # only what a rename has left behind: provision asks about the rest
        retire(host, [name for name in departed(host) if not host.state.incumbent(name)])
    return recorder


def _if_due(host: Host) -> Recorder | None:
    still_due = _due(host)  # asked again under the lock, since another run may have seen to it
    if not still_due:
        return None
    # The other servers keep to their window.
    still_due = [due for due in still_due if due.is_urgent] or still_due
    recorder = Recorder(host, "rebuild", reasons_for(still_due), unattended=True)
    host.reporter.note(f"rebuilding because of: {'; '.join(recorder.run.reasons)}")
    for due in still_due:
        with recorder.attempt(due.wanted.name) as outcome:
            _unattended(recorder, due, outcome)
    return recorder


def _unattended(recorder: Recorder, due: Due, outcome: Outcome) -> None:
    host = recorder.host
    wanted = replace(due.wanted, needs_own_build=True)
    settled = wanted.settled_commit()
    # A new commit can wait until there is a working server to race it against.
    stays = not due.moves_commit or (due.is_urgent and not was_turned_down(wanted, settled))
    if settled and stays:
        advance(wanted, settled, Purpose.UPDATE, outcome)
        return
    try:
        newest = wanted.source.newest(host.spec.rebuild.commit_age, settled)
    except Failure as failure:
        if not settled or state_of(host, wanted.name).is_available:
            raise
        host.reporter.warn(f"The server is down, so its own commit is rebuilt. {failure.cause}")
        advance(wanted, settled, Purpose.UPDATE, outcome)
        return
    if not was_turned_down(wanted, newest):
        _move(recorder, wanted, newest, Purpose.UPDATE, outcome)
        return
    outcome.cause = f"commit {newest[:9]} was rejected or rolled back before"
    if settled and not was_turned_down(wanted, settled):
        _move(recorder, wanted, settled, Purpose.UPDATE, outcome)
    else:
        _mark_refreshed(wanted)


def _move(
    recorder: Recorder, wanted: Wanted, commit: str, purpose: Purpose, outcome: Outcome
) -> None:
    """Try the commit. A verdict either way settles the schedule; a run with none is repeated."""
    settled = wanted.settled_commit()
    downtime = 0.0
    if settled and settled != commit and wanted.has_new_choices():
        # Those first, so that the new commit races on equal terms.
        rejection = None
        try:
            advance(wanted, settled, purpose, outcome)
        except Unfit as unfit:  # a new model may need the new commit
            rejection = unfit
        downtime = outcome.downtime
        outcome = recorder.next_attempt(rejection)
    try:
        advance(wanted, commit, purpose, outcome, earlier_downtime=downtime)
    except Unfit:
        _mark_refreshed(wanted)
        raise
    _mark_refreshed(wanted)


def _mark_refreshed(wanted: Wanted) -> None:
    if server := wanted.host.state.servers.get(wanted.name):
        server.refreshed_at = time.time()


def pending_bisect(host: Host, asked: Bisect) -> list[Planned]:
    name = chosen_server(host, asked.server)
    incumbent = host.state.incumbents()[name]
    bad = asked.bad or _last_rejected(host, name)
    span = f"from {incumbent.build.label} to {bad[:12]}"
    planned = [Planned(f"search the commits {span}, compiling and trying each")]
    if state_of(host, name).runs and not two_copies_fit(host, name, incumbent):
        stop = f"stop `{name}` for each trial, since two copies do not fit"
        planned.append(Planned(stop, stops_server=True))
    return planned


def apply_bisect(host: Host, asked: Bisect) -> Bisection:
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
        passes = "It passes its tests now, with the settings that are in service."
        cause = f"{bad[:12]} shows no fault to search for. {bisection.probes[0].cause or passes}"
        raise Failure(cause, "Run `llamawright rebuild` to try it again.")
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
        gate = Gate(wanted.host, wanted.name, candidate, Purpose.UPDATE, Outcome(wanted.name))
        gate.judge(against_record=False)
    except Wrong as wrong:
        return Probe(commit, "wrong", wrong.cause, wrong.shareable)
    except (Unfit, Inconclusive) as failure:
        symptom = SYMPTOMS.get(type(failure), "does not run")
        return Probe(commit, symptom, failure.cause, shareable_cause=failure.cause)
    return Probe(commit, "none")
