"""One search from end to end, for `tune` and for the host's own tuning."""

import time
from collections.abc import Collection
from dataclasses import replace

from ..generations import overlay
from ..generations.candidate import Wanted
from ..generations.promote import advance
from ..host import Host
from ..measure.work import Work
from ..store.codec import fingerprint
from ..store.history import Outcome
from ..store.records import Journal, Report, Rest, Searched, Tuning, Values, describe
from ..system import clock
from ..tuning import schedule
from ..tuning.laps import Laps
from ..tuning.search import Search
from ..tuning.verdict import Verdict


def journal_for(served: Wanted, work: Work, resumes_within: float) -> Journal:
    """Return the journal of this very search if one was left unfinished, or else a new one."""
    host = served.host
    server = host.state.servers[served.name]
    facts = overlay.facts_of(host, served.settings, served.engine)
    key = fingerprint(server.current, host.engine_of(served.name), work, facts)
    age = time.time() - clock.believable(server.search.began)
    if server.search.key == key and age < resumes_within:
        host.reporter.note(f"resuming an unfinished search after {len(server.search.laps)} trials")
        server.search.spell += 1
    else:
        server.search = Journal(key, time.time())
    return server.search


def best_values(
    laps: Laps,
    served: Wanted,
    budget: float | None,
    skip: Collection[str],
    accept: Collection[str],
    report: Report,
) -> Values:
    """Search, and return the values that should serve: a winner's, or those that serve now."""
    host = served.host
    start = served.tuning.values if served.tuning else {}
    try:
        with laps.trials.session():
            search = Search(laps, start, budget, report, host.reporter)
            search.explore(skip)
            winner = Verdict(search, host.spec.gate.tolerance, accept).winner()
    finally:
        report.build_seconds = laps.setups.build_seconds
    return start if winner is None else winner


def retry_spoilt_laps(journal: Journal) -> None:
    """Give each lap with no timings another try, should the search be resumed."""
    journal.laps = {key: lap for key, lap in journal.laps.items() if lap.timings}


def adopt(laps: Laps, values: Values, report: Report, outcome: Outcome) -> None:
    """Serve those values, by way of the gate."""
    outcome.cause = _summary(report, values)
    winner = laps.setups.wanted(values)
    facts = overlay.facts_of(laps.host, winner.settings, winner.engine)
    tuning = Tuning(values, facts, laps.work.name, time.time())
    advance(replace(winner, tuning=tuning), laps.setups.commit_for(winner), outcome)


def conclude(host: Host, report: Report, outcome: Outcome) -> None:
    """Complete the report, and keep it. No search is then due until something changes."""
    server = host.state.servers[report.server]
    tuning = host.state.incumbents()[report.server].tuning
    report.adopted = outcome.verdict == "promoted"
    report.values = tuning.values if tuning else {}
    server.searched = Searched(schedule.occasion(host, report.server), time.time(), report)
    server.rest = Rest(downtime=server.rest.downtime, downtime_since=server.rest.downtime_since)
    forget_laps(server.search)


def forget_laps(journal: Journal) -> None:
    journal.key = ""
    journal.laps = {}


def _summary(report: Report, values: Values) -> str:
    lines = [report.conclusion, report.effects]
    if values:
        lines.append(f"Tuned: {describe(values)}.")
    for row in report.rows:
        if row.finding == "suggested":
            gain = f"{row.speedup:.2f} times as fast"
            lines.append(f"Yours to decide: {describe(row.change)} is {gain}.")
    return "\n".join(filter(None, lines))
