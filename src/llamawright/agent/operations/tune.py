"""Searching for faster settings, and serving the winner by way of the gate."""

import time
from dataclasses import replace

from ..builds.recipe import source_key
from ..candidates import overlay
from ..candidates.candidate import Wanted, from_host_file
from ..codec import fingerprint
from ..errors import Failure
from ..generations.promote import advance
from ..generations.runs import Recorder
from ..history import Outcome
from ..host import Host
from ..sizing.copies import other_settings_fit
from ..tuning.laps import Laps
from ..tuning.search import Search
from ..tuning_records import Journal, Report, Tuning
from . import smoke
from .queries import chosen_chat_server

RESUMES_WITHIN = 86400


def pending(host: Host) -> list[str]:
    wanted, asked = _as_served(host), host.arguments
    if not asked.work:
        return [f"forget the tuning of `{wanted.name}`"] if wanted.tuning else []
    changes = [
        f"search for up to {asked.budget / 60:.3g} min, builds aside, for what does `{asked.work.name}` soonest"
    ]
    if not other_settings_fit(host, wanted.name):
        changes.append(
            f"stop `{wanted.name}` for up to {host.spec.gate.max_downtime} s, since two copies do not fit"
        )
    return changes


def apply(host: Host) -> Report:
    served, work = _as_served(host), host.arguments.work
    report = Report(served.name, work.name if work else "")
    recorder = Recorder(
        host, "tune", [f"tuning for `{work.name}`" if work else "the tuning was forgotten"]
    )
    with recorder.attempt(served.name) as outcome:
        if work:
            _search(served, report, outcome)
        else:
            base = _untuned(served)
            advance(
                base, base.settled_commit() or _last_commit(base) or base.source.newest(), outcome
            )
    smoke.measure_promoted(host, recorder.run)
    tuning = host.state.incumbents()[served.name].tuning
    report.adopted, report.values = outcome.verdict == "promoted", tuning.values if tuning else {}
    try:
        recorder.close()
    except Failure as failure:
        report.failure = failure.record()
    return report


def _as_served(host: Host) -> Wanted:
    name = chosen_chat_server(host)
    wanted = next(
        (
            each
            for each in from_host_file(host, hub_token=host.arguments.hf_token)
            if each.name == name
        ),
        None,
    )
    if not wanted or (host.arguments.work and not wanted.is_serving()):
        raise Failure(
            f"`{name}` is not serving what the host file and the machine now call for.",
            "Run provision.",
        )
    return wanted


def _untuned(served: Wanted) -> Wanted:
    plain = Wanted.tuned(served.host, served.name, served.host.spec.servers[served.name], None)
    return replace(plain, hub_token=served.hub_token)


def _last_commit(wanted: Wanted) -> str | None:
    """The one that served before tuning changed the engine, and so is proved."""
    generations = reversed(wanted.host.state.generations.values())
    return next(
        (
            each.build.commit
            for each in generations
            if source_key(each.engine) == source_key(wanted.engine)
        ),
        None,
    )


def _search(served: Wanted, report: Report, outcome: Outcome) -> None:
    host, asked = served.host, served.host.arguments
    assert asked.work
    laps = Laps(_untuned(served), asked.work, _journal(served))
    try:
        search = Search(
            laps, served.tuning.values if served.tuning else {}, asked.budget, report, host.reporter
        )
        search.explore(asked.skip)
        values = search.best if search.prove() else search.start
    finally:
        laps.journal.laps = {
            key: lap for key, lap in laps.journal.laps.items() if lap.timings
        }  # the rest get a retry
        outcome.downtime += laps.turns.downtime
        outcome.compile_seconds = report.build_seconds = laps.build_seconds
    outcome.cause = report.conclusion
    winner = laps.wanted(values)
    tuning = Tuning(
        values, overlay.facts_of(host, winner.settings, winner.engine), asked.work.name, time.time()
    )
    advance(replace(winner, tuning=tuning), laps.commit_for(winner), outcome)
    laps.journal.key, laps.journal.laps = "", {}


def _journal(served: Wanted) -> Journal:
    host, server = served.host, served.host.state.servers[served.name]
    facts = overlay.facts_of(host, served.settings, served.engine)
    key = fingerprint(server.current, host.engine_of(served.name), host.arguments.work, facts)
    if server.search.key == key and time.time() - server.search.began < RESUMES_WITHIN:
        host.reporter.note(f"resuming an unfinished search after {len(server.search.laps)} trials")
    else:
        server.search = Journal(key, time.time())
    return server.search
