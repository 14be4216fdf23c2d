"""Searching for faster settings, by hand or unasked, and serving them by way of the gate."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace

from ..builds.recipe import source_key
from ..errors import Failure, as_failure
from ..gate.policy import Purpose
from ..gate.turns import too_long_a_turn
from ..generations import overlay
from ..generations.candidate import Wanted, from_host_file
from ..generations.promote import advance
from ..generations.runs import UNDECIDED, Recorder
from ..host import Host
from ..measure.work import Work
from ..servers import access
from ..servers.state import (
    state_of,
)
from ..sizing.copies import other_settings_fit
from ..store.codec import fingerprint
from ..store.history import Outcome
from ..store.records import Backoff, Journal, Report, Searched, Tuning, Values, describe
from ..system import clock
from ..tuning import schedule
from ..tuning.idle_period import IdlePeriod, Paused
from ..tuning.schedule import Due
from ..tuning.search import Search
from ..tuning.trial_runs import TrialRuns
from ..tuning.verdict import find_a_winner
from .changes import ForgetTuning, SelfTune, Tune
from .choosing import chosen_chat_server
from .operation import Planned

RESUMES_WITHIN = 86400
OWN_SEARCH_RESUMES_WITHIN = 30 * 86400
HOURS_AFTER_A_SETBACK = (6, 48)  # after one more, it waits for something to change


@dataclass(frozen=True)
class Found:
    trial_runs: TrialRuns
    values: Values
    goes_on: bool  # once these serve, the other levers are tried


def journal_for(served: Wanted, work: Work, resumes_within: float) -> Journal:
    """Return the journal of this very search if one was left unfinished, or else a new one."""
    host = served.host
    server = host.state.servers[served.name]
    facts = overlay.facts_of(host, served.settings, served.engine)
    key = fingerprint(server.current, host.engine_of(served.name), work, facts)
    age = time.time() - clock.believable(server.search.began)
    if server.search.key == key and age < resumes_within:
        host.reporter.note(
            f"resuming an unfinished search after {len(server.search.trial_runs)} trials"
        )
        server.search.resumed += 1
    else:
        server.search = Journal(key, time.time())
    return server.search


def best_values(
    trial_runs: TrialRuns,
    served: Wanted,
    budget: float | None,
    skip: Collection[str],
    accept: Collection[str],
    report: Report,
) -> Found:
    """Search for the values that should serve: a winner's, or those that serve now."""
    host = served.host
    start = served.tuning.values if served.tuning else {}
    try:
        search = Search(trial_runs, start, budget, report, host.reporter, skip)
        winner, goes_on = find_a_winner(search, host.spec.gate.tolerance, accept)
    finally:
        report.build_seconds = trial_runs.setups.build_seconds
    return Found(trial_runs, start if winner is None else winner, goes_on)


def retry_spoilt_trial_runs(journal: Journal) -> None:
    """Give each round that failed another try, should the search be resumed."""
    journal.trial_runs = {
        key: trial_run for key, trial_run in journal.trial_runs.items() if trial_run.timings
    }


def adopt(trial_runs: TrialRuns, values: Values, report: Report, outcome: Outcome) -> None:
    """Serve those values, by way of the gate."""
    outcome.cause = _summary(report, values)
    winner = trial_runs.setups.wanted(values)
    facts = overlay.facts_of(trial_runs.host, winner.settings, winner.engine)
    tuning = Tuning(values, facts, trial_runs.work.name, time.time())
    advance(
        replace(winner, tuning=tuning),
        trial_runs.setups.commit_for(winner),
        Purpose.TUNING,
        outcome,
    )


def conclude(host: Host, report: Report, outcome: Outcome) -> None:
    """Complete the report, and keep it. No search is then due until something changes."""
    server = host.state.servers[report.server]
    tuning = host.state.incumbents()[report.server].tuning
    report.adopted = outcome.verdict == "promoted"
    report.values = tuning.values if tuning else {}
    server.searched = Searched(schedule.occasion(host, report.server), time.time(), report)
    server.backoff = Backoff(
        downtime=server.backoff.downtime, downtime_since=server.backoff.downtime_since
    )
    forget_trial_runs(server.search)


def forget_trial_runs(journal: Journal) -> None:
    journal.key = ""
    journal.trial_runs = {}


def _summary(report: Report, values: Values) -> str:
    lines = [report.conclusion, report.effects]
    if values:
        lines.append(f"Tuned: {describe(values)}.")
    for row in report.rows:
        if row.finding == "suggested":
            gain = f"{row.speedup:.2f} times as fast"
            lines.append(f"Yours to decide: {describe(row.change)} is {gain}.")
    return "\n".join(filter(None, lines))


def pending_tune(host: Host, asked: Tune) -> list[Planned]:
    name = as_served(host, asked.server).name
    limit = f"up to {asked.budget / 60:.3g} min, not counting compiles"
    planned = [Planned(f"search for {limit}, for what does `{asked.work.name}` soonest")]
    return planned + stops_for_trials(host, name)


def stops_for_trials(host: Host, name: str) -> list[Planned]:
    if other_settings_fit(host, name):
        return []
    stop = f"stop `{name}` for up to {host.spec.gate.max_downtime} s, since two copies do not fit"
    return [Planned(stop, stops_server=True)]


def apply_tune(host: Host, asked: Tune) -> Report:
    served = as_served(host, asked.server)
    report = Report(served.name, asked.work.name)
    recorder = Recorder(host, "tune", [f"tuning for `{asked.work.name}`"])
    with recorder.attempt(served.name) as outcome:
        _search(served, asked, report, outcome)
    return finish(recorder, report)


def chosen(host: Host, server: str | None) -> Wanted:
    """Return the chat server that is meant, as the host file and its tuning would have it."""
    name = chosen_chat_server(host, server)
    for wanted in from_host_file(host):
        if wanted.name == name:
            return wanted
    raise _out_of_date(name)


def untuned(wanted: Wanted) -> Wanted:
    host = wanted.host
    settings = access.as_wanted(host, wanted.name, host.spec.servers_as_placed()[wanted.name])
    return Wanted.tuned(host, wanted.name, settings, tuning=None)


def finish(recorder: Recorder, report: Report) -> Report:
    """Record the run, and complete its report. A failure goes in the report, beside its rows."""
    host = recorder.host
    tuning = host.state.incumbents()[report.server].tuning
    report.adopted = recorder.run.worst.verdict == "promoted"
    report.values = tuning.values if tuning else {}
    try:
        recorder.close()
    except Failure as failure:
        report.failure = failure.record()
    return report


def as_served(host: Host, server: str | None) -> Wanted:
    wanted = chosen(host, server)
    is_applied = host.engine_of(wanted.name) == host.as_applied().engine_of(wanted.name)
    if not (is_applied and wanted.is_serving()):
        raise _out_of_date(wanted.name)
    return wanted


def _out_of_date(name: str) -> Failure:
    cause = f"`{name}` is not serving what the host file and the machine now call for."
    return Failure(cause, "Run `llamawright provision`.")


def _search(served: Wanted, asked: Tune, report: Report, outcome: Outcome) -> None:
    base = replace(untuned(served), hub_token=asked.hub_token)
    journal = journal_for(served, asked.work, RESUMES_WITHIN)
    trial_runs = TrialRuns(
        base, asked.work, journal, asked.lossy, asked.other_models, asked.may_stop
    )
    try:
        found = best_values(trial_runs, served, asked.budget, asked.skip, asked.accept, report)
    finally:
        retry_spoilt_trial_runs(journal)
        outcome.downtime += trial_runs.trials.turns.downtime
        outcome.compile_seconds = report.build_seconds
    adopt(trial_runs, found.values, report, outcome)
    conclude(served.host, report, outcome)


def pending_forget_tuning(host: Host, asked: ForgetTuning) -> list[Planned]:
    wanted = chosen(host, asked.server)
    return [Planned(f"forget the tuning of `{wanted.name}`")] if wanted.tuning else []


def apply_forget_tuning(host: Host, asked: ForgetTuning) -> Report:
    tuned = chosen(host, asked.server)
    recorder = Recorder(host, "tune", ["the tuning was forgotten"])
    with recorder.attempt(tuned.name) as outcome:
        wanted = untuned(tuned)
        commit = wanted.settled_commit() or _last_commit(wanted) or wanted.source.first_commit()
        advance(wanted, commit, Purpose.OWNERS_CHANGE, outcome)
    return finish(recorder, Report(tuned.name, work=""))


def _last_commit(wanted: Wanted) -> str | None:
    """Return the one that served before tuning changed the engine, and so is proved."""
    for generation in reversed(wanted.host.state.generations.values()):
        if source_key(generation.engine) == source_key(wanted.engine):
            return generation.build.commit
    return None


def pending_self_tune(host: Host, asked: SelfTune) -> list[Planned]:
    ready = schedule.ready_searches(host)
    return [Planned(f"tune `{due.served.name}` for `{due.work.name}`") for due in ready]


def apply_self_tune(host: Host, asked: SelfTune) -> None:
    for due in schedule.ready_searches(host):
        name = due.served.name
        try:
            search: Due | None = due
            while search and _tune(search):
                search = schedule.due_for(host, name)
        except Paused as paused:
            backoff = host.state.servers[name].backoff
            host.reporter.note(f"the tuning of `{name}` waits: {paused.reason}")
            backoff.until = paused.until
            backoff.reason = paused.reason
            host.save()


def _tune(due: Due) -> bool:
    """Return whether the search goes on: from a first gain, or without one that was rejected."""
    host = due.served.host
    name = due.served.name
    server = host.state.servers[name]
    idle_period = IdlePeriod(host, server.backoff, minds_other_work=due.workload.idle_for > 0)
    idle_period.require_the_window()
    report = Report(name, due.work.name)
    recorder = Recorder(host, "tune", [f"the host tuned itself for `{due.work.name}`"])
    # No run is open during the search, so a job that ends it leaves nothing to tell of.
    earlier = server.searched if server.searched and server.searched.goes_on else None
    ruled_out = earlier.ruled_out if earlier else ()
    found = _search_unasked(due, idle_period, report, ruled_out)
    with recorder.attempt(name) as outcome:
        outcome.downtime = idle_period.backoff.downtime
        if isinstance(found, Failure):
            raise found
        adopt(found.trial_runs, found.values, report, outcome)
    outcome.compile_seconds += report.build_seconds
    missed_a_trial = isinstance(found, Found) and bool(
        found.trial_runs.passing_fault or found.trial_runs.setups.drafters.passing_fault
    )
    setbacks = idle_period.backoff.setbacks
    is_spoilt = missed_a_trial or outcome.verdict in UNDECIDED
    conclude(host, report, outcome)
    is_early = isinstance(found, Found) and found.goes_on
    rejected = _rule_out(report) if is_early and outcome.verdict == "rejected" else ()
    goes_on = is_early and (report.adopted or bool(rejected))
    if earlier:
        report.follow(earlier.report)
    if goes_on:
        server.searched = Searched("", time.time(), report, goes_on, (*ruled_out, *rejected))
    elif is_spoilt and setbacks < len(HOURS_AFTER_A_SETBACK):
        _try_again_later(host, name, setbacks)
    recorder.run.at = time.time()
    recorder.record()
    return goes_on


def _rule_out(report: Report) -> tuple[str, ...]:
    """Name the levers to blame for a rejection. Another engine is the likeliest to be wrong."""
    kept = [row for row in report.rows if row.finding == "kept"]
    for row in kept:
        row.finding, row.note = "failed", "it failed its tests"
    report.conclusion = "The first winner failed its tests."
    if any(overlay.NAME in row.change for row in kept):
        return ("engine", "earlier")
    return tuple(row.lever for row in kept)


def _search_unasked(
    due: Due, idle_period: IdlePeriod, report: Report, ruled_out: Collection[str]
) -> Found | Failure:
    served = due.served
    host = served.host
    settings = overlay.untuned(host.state.incumbents()[served.name])
    base = Wanted.tuned(host, served.name, settings, tuning=None)
    journal = journal_for(served, due.work, OWN_SEARCH_RESUMES_WITHIN)
    workload = due.workload
    skip = (*workload.skip, *ruled_out)
    try:
        trial_runs = TrialRuns(base, due.work, journal, idle_period=idle_period)
        found = best_values(trial_runs, served, None, skip, workload.accept, report)
        _require_time_for_the_gate(trial_runs, found.values, idle_period)
    except Exception as error:
        return as_failure(error)
    return found


def _require_time_for_the_gate(
    trial_runs: TrialRuns, values: Values, idle_period: IdlePeriod
) -> None:
    host = trial_runs.host
    name = trial_runs.base.name
    idle_period.require_the_window()
    if trial_runs.setups.wanted(values).is_serving():
        return
    if not state_of(host, name).runs or other_settings_fit(host, name):
        return
    idle_period.require_leave_to_stop()
    spent = idle_period.backoff.downtime
    if spent and too_long_a_turn(host, trial_runs.setups.incumbent, spent):
        raise idle_period.out_of_downtime()


def _try_again_later(host: Host, name: str, setbacks: int) -> None:
    server = host.state.servers[name]
    assert server.searched
    server.searched = replace(server.searched, occasion="")
    server.backoff.setbacks = setbacks + 1
    server.backoff.until = time.time() + 3600 * HOURS_AFTER_A_SETBACK[setbacks]
    server.backoff.reason = "a temporary fault spoilt the last search"
