"""Searching for faster settings, and serving the winner by way of the gate."""

import time
from dataclasses import replace

from .. import clock
from ..candidates import overlay
from ..candidates.candidate import Wanted, from_host_file
from ..codec import fingerprint
from ..errors import Failure
from ..generations.promote import advance
from ..generations.runs import Recorder
from ..history import Outcome
from ..host import Host
from ..measure.work import Work
from ..sizing.copies import other_settings_fit
from ..tuning.laps import Laps
from ..tuning.search import Search
from ..tuning_records import Journal, Report, Tuning
from .changes import Tune
from .choosing import chosen_chat_server
from .operation import Planned

RESUMES_WITHIN = 86400


def pending(host: Host, asked: Tune) -> list[Planned]:
    name = _as_served(host, asked.server).name
    limit = f"up to {asked.budget / 60:.3g} min, builds aside"
    planned = [Planned(f"search for {limit}, for what does `{asked.work.name}` soonest")]
    if not other_settings_fit(host, name):
        seconds = host.spec.gate.max_downtime
        stop = f"stop `{name}` for up to {seconds} s, since two copies do not fit"
        planned.append(Planned(stop, stops_server=True))
    return planned


def apply(host: Host, asked: Tune) -> Report:
    served = _as_served(host, asked.server)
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
    settings = wanted.host.spec.servers[wanted.name]
    return Wanted.tuned(wanted.host, wanted.name, settings, tuning=None)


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


def _as_served(host: Host, server: str | None) -> Wanted:
    wanted = chosen(host, server)
    if not wanted.is_serving():
        raise _out_of_date(wanted.name)
    return wanted


def _out_of_date(name: str) -> Failure:
    cause = f"`{name}` is not serving what the host file and the machine now call for."
    return Failure(cause, "Run provision.")


def _search(served: Wanted, asked: Tune, report: Report, outcome: Outcome) -> None:
    host = served.host
    base = replace(untuned(served), hub_token=asked.hub_token)
    journal = _journal(served, asked.work)
    laps = Laps(base, asked.work, journal, asked.lossy, asked.other_models, asked.may_stop)
    start = served.tuning.values if served.tuning else {}
    try:
        search = Search(laps, start, asked.budget, report, host.reporter)
        search.explore(asked.skip)
        is_proved = search.prove()
    finally:
        # A lap with no timings gets another try if the search is resumed.
        journal.laps = {key: lap for key, lap in journal.laps.items() if lap.timings}
        outcome.downtime += laps.turns.downtime
        outcome.compile_seconds = laps.build_seconds
        report.build_seconds = laps.build_seconds
    outcome.cause = report.conclusion
    values = search.best if is_proved else start
    winner = laps.wanted(values)
    facts = overlay.facts_of(host, winner.settings, winner.engine)
    tuning = Tuning(values, facts, asked.work.name, time.time())
    advance(replace(winner, tuning=tuning), laps.commit_for(winner), outcome)
    journal.key = ""
    journal.laps = {}


def _journal(served: Wanted, work: Work) -> Journal:
    """Return the journal of this very search if one was left unfinished, or else a new one."""
    host = served.host
    server = host.state.servers[served.name]
    facts = overlay.facts_of(host, served.settings, served.engine)
    key = fingerprint(server.current, host.engine_of(served.name), work, facts)
    age = time.time() - clock.believable(server.search.began)
    if server.search.key == key and age < RESUMES_WITHIN:
        host.reporter.note(f"resuming an unfinished search after {len(server.search.laps)} trials")
    else:
        server.search = Journal(key, time.time())
    return server.search
