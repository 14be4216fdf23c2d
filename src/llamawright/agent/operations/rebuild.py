"""Building beside the running server and promoting what passes, by hand or by timer."""

import time

from ..errors import Failure, Unfit
from ..generations.candidate import Wanted, from_host_file
from ..generations.promote import advance
from ..generations.rejections import was_turned_down
from ..generations.runs import Recorder
from ..host import Host
from ..schedule import timing
from ..schedule.triggers import Due, due_rebuilds, reasons_for
from ..servers import serving
from ..servers.switch import retire_departed
from ..store.history import Outcome, Run
from ..store.programs import slot_of
from ..system import packages
from ..system.waiting import wait_until
from .changes import Rebuild
from .choosing import require_a_server
from .operation import Planned

LONGEST_UPGRADE = 3600


def pending(host: Host, asked: Rebuild) -> list[Planned]:
    if not asked.if_due:
        require_a_server(host)
        return [Planned("look for a newer commit, and serve its build if it passes")]
    if not asked.dry:
        wait_until(lambda: not packages.manager_is_busy(), LONGEST_UPGRADE, 1)
    elif packages.manager_is_busy():
        host.reporter.note("a package upgrade is under way, which a real run would wait for")
    rebuilds = _due(host)
    reasons = reasons_for(rebuilds)
    if not reasons:
        return []
    is_urgent = any(due.is_urgent for due in rebuilds)
    if why_not_now := timing.reason_to_wait(host, not asked.dry, is_urgent):
        host.reporter.note(f"a rebuild is due ({'; '.join(reasons)}), but {why_not_now}")
        return []
    return [Planned(f"rebuild: {reason}") for reason in reasons]


def apply(host: Host, asked: Rebuild) -> Run | None:
    host.consent = asked.consent
    recorder = _if_due(host) if asked.if_due else _by_hand(host)
    if recorder is None:
        return None
    for outcome in recorder.run.final_outcomes:
        if outcome.verdict == "unchanged":
            why = outcome.cause or "there is nothing newer"
            host.reporter.note(f"`{outcome.server}` stays as it is: {why}")
    return recorder.close()


def _due(host: Host) -> list[Due]:
    wanted_now = []
    for due in due_rebuilds(host):
        name = due.wanted.name
        if serving.is_stopped(host, name):
            continue
        is_ours_to_start = host.state.servers[name].paused or serving.is_unloaded(host, name)
        if host.supervisor.stopped_by_owner(slot_of(name)) and not is_ours_to_start:
            host.reporter.note(f"a rebuild of `{name}` is due, but it was stopped by hand")
        else:
            wanted_now.append(due)
    return wanted_now


def _by_hand(host: Host) -> Recorder:
    recorder = Recorder(host, "rebuild", ["asked for by hand"])
    for wanted in from_host_file(host):
        with recorder.attempt(wanted.name) as outcome:
            if serving.is_stopped(host, wanted.known_as):
                outcome.cause = "it is stopped"
            else:
                _move(recorder, wanted, wanted.source.newest(), outcome)
    if recorder.went_well:
        retire_departed(host)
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
    wanted = due.wanted
    settled = wanted.settled_commit()
    # A new commit can wait until there is a working server to race it against.
    stays = not due.moves_commit or (due.is_urgent and not was_turned_down(wanted, settled))
    if settled and stays:
        advance(wanted, settled, outcome)
        return
    try:
        newest = wanted.source.newest(host.spec.rebuild.commit_age, settled)
    except Failure as failure:
        if not settled or serving.is_available(host, wanted.name):
            raise
        host.reporter.warn(f"The server is down, so its own commit is rebuilt. {failure.cause}")
        advance(wanted, settled, outcome)
        return
    if not was_turned_down(wanted, newest):
        _move(recorder, wanted, newest, outcome)
        return
    outcome.cause = f"commit {newest[:9]} was rejected or rolled back before"
    if settled and not was_turned_down(wanted, settled):
        _move(recorder, wanted, settled, outcome)
    else:
        _mark_refreshed(wanted)


def _move(recorder: Recorder, wanted: Wanted, commit: str, outcome: Outcome) -> None:
    """Try the commit. A verdict either way settles the schedule; a run with none is repeated."""
    settled = wanted.settled_commit()
    downtime = 0.0
    if settled and settled != commit and wanted.has_new_choices():
        # Those first, so that the new commit races on equal terms.
        rejection = None
        try:
            advance(wanted, settled, outcome)
        except Unfit as unfit:  # a new model may need the new commit
            rejection = unfit
        downtime = outcome.downtime
        outcome = recorder.next_attempt(rejection)
    try:
        advance(wanted, commit, outcome, earlier_downtime=downtime)
    except Unfit:
        _mark_refreshed(wanted)
        raise
    _mark_refreshed(wanted)


def _mark_refreshed(wanted: Wanted) -> None:
    if server := wanted.host.state.servers.get(wanted.name):
        server.refreshed_at = time.time()
