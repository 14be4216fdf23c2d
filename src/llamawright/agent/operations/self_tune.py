"""The host's own tuning: a search in quiet spells, of which the owner hears when it is over."""

import time
from dataclasses import dataclass, replace

from ..errors import Failure, as_failure
from ..gate.downtime import too_long_a_turn
from ..generations import overlay
from ..generations.candidate import Wanted
from ..generations.runs import UNDECIDED, Recorder
from ..host import Host
from ..servers import serving
from ..sizing.copies import other_settings_fit
from ..store.records import Report, Values
from ..tuning import schedule
from ..tuning.laps import Laps
from ..tuning.schedule import Due
from ..tuning.spell import Paused, Spell
from . import searching
from .changes import SelfTune
from .operation import Planned

RESUMES_WITHIN = 14 * 86400
HOURS_AFTER_A_SETBACK = (6, 48)  # after one more, it waits for something to change


@dataclass(frozen=True)
class Found:
    laps: Laps
    values: Values


def pending(host: Host, asked: SelfTune) -> list[Planned]:
    ready = schedule.ready_searches(host)
    return [Planned(f"tune `{due.served.name}` for `{due.work.name}`") for due in ready]


def apply(host: Host, asked: SelfTune) -> None:
    for due in schedule.ready_searches(host):
        rest = host.state.servers[due.served.name].rest
        try:
            _tune(due, Spell(host, rest, minds_other_work=due.workload.idle_for > 0))
        except Paused as paused:
            host.reporter.note(f"the tuning of `{due.served.name}` waits: {paused.reason}")
            rest.until = paused.until
            rest.reason = paused.reason
            host.save()


def _tune(due: Due, spell: Spell) -> None:
    host = due.served.host
    name = due.served.name
    spell.require_the_window()
    report = Report(name, due.work.name)
    recorder = Recorder(host, "tune", [f"the host tuned itself for `{due.work.name}`"])
    # No run is open during the search, so a job that ends it leaves nothing to tell of.
    found = _search(due, spell, report)
    with recorder.attempt(name) as outcome:
        outcome.downtime = spell.rest.downtime
        if isinstance(found, Failure):
            raise found
        searching.adopt(found.laps, found.values, report, outcome)
    outcome.compile_seconds += report.build_seconds
    missed_a_trial = isinstance(found, Found) and found.laps.passing_fault is not None
    setbacks = spell.rest.setbacks
    is_spoilt = missed_a_trial or outcome.verdict in UNDECIDED
    searching.conclude(host, report, outcome)
    if is_spoilt and setbacks < len(HOURS_AFTER_A_SETBACK):
        _try_again_later(host, name, setbacks)
    recorder.run.at = time.time()
    recorder.record()


def _search(due: Due, spell: Spell, report: Report) -> Found | Failure:
    served = due.served
    host = served.host
    settings = overlay.untuned(host.state.incumbents()[served.name])
    base = Wanted.tuned(host, served.name, settings, tuning=None)
    journal = searching.journal_for(served, due.work, RESUMES_WITHIN)
    workload = due.workload
    try:
        laps = Laps(base, due.work, journal, spell=spell)
        values = searching.best_values(laps, served, None, workload.skip, workload.accept, report)
        _require_time_for_the_gate(laps, values, spell)
    except Exception as error:
        return as_failure(error)
    return Found(laps, values)


def _require_time_for_the_gate(laps: Laps, values: Values, spell: Spell) -> None:
    host = laps.host
    name = laps.base.name
    spell.require_the_window()
    if laps.setups.wanted(values).is_serving():
        return
    if not serving.is_running(host, name) or other_settings_fit(host, name):
        return
    spell.require_leave_to_stop()
    spent = spell.rest.downtime
    if spent and too_long_a_turn(host, laps.setups.incumbent, spent):
        raise spell.out_of_downtime()


def _try_again_later(host: Host, name: str, setbacks: int) -> None:
    server = host.state.servers[name]
    assert server.searched
    server.searched = replace(server.searched, occasion="")
    server.rest.setbacks = setbacks + 1
    server.rest.until = time.time() + 3600 * HOURS_AFTER_A_SETBACK[setbacks]
    server.rest.reason = "something spoilt the last search"
