"""Searching for faster settings, and serving the winner by way of the gate."""

from dataclasses import replace

from ..errors import Failure
from ..generations.candidate import Wanted, from_host_file
from ..generations.runs import Recorder
from ..host import Host
from ..sizing.copies import other_settings_fit
from ..store.history import Outcome
from ..store.records import Report
from ..tuning.laps import Laps
from . import searching
from .changes import Tune
from .choosing import chosen_chat_server
from .operation import Planned

RESUMES_WITHIN = 86400


def pending(host: Host, asked: Tune) -> list[Planned]:
    name = as_served(host, asked.server).name
    limit = f"up to {asked.budget / 60:.3g} min, builds aside"
    planned = [Planned(f"search for {limit}, for what does `{asked.work.name}` soonest")]
    return planned + stops_for_trials(host, name)


def stops_for_trials(host: Host, name: str) -> list[Planned]:
    if other_settings_fit(host, name):
        return []
    stop = f"stop `{name}` for up to {host.spec.gate.max_downtime} s, since two copies do not fit"
    return [Planned(stop, stops_server=True)]


def apply(host: Host, asked: Tune) -> Report:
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


def as_served(host: Host, server: str | None) -> Wanted:
    wanted = chosen(host, server)
    if not wanted.is_serving():
        raise _out_of_date(wanted.name)
    return wanted


def _out_of_date(name: str) -> Failure:
    cause = f"`{name}` is not serving what the host file and the machine now call for."
    return Failure(cause, "Run provision.")


def _search(served: Wanted, asked: Tune, report: Report, outcome: Outcome) -> None:
    base = replace(untuned(served), hub_token=asked.hub_token)
    journal = searching.journal_for(served, asked.work, RESUMES_WITHIN)
    laps = Laps(base, asked.work, journal, asked.lossy, asked.other_models, asked.may_stop)
    try:
        values = searching.best_values(laps, served, asked.budget, asked.skip, asked.accept, report)
    finally:
        searching.retry_spoilt_laps(journal)
        outcome.downtime += laps.trials.turns.downtime
        outcome.compile_seconds = report.build_seconds
    searching.adopt(laps, values, report, outcome)
    searching.conclude(served.host, report, outcome)
