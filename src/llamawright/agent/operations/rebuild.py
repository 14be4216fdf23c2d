"""Building beside the running server and promoting what passes. By hand or by timer, this is the code."""

import time

from ..candidates.candidate import Wanted, from_host_file
from ..candidates.rejections import was_turned_down
from ..errors import Failure, Unfit
from ..generations.promote import advance
from ..generations.runs import Recorder
from ..history import Outcome, Run
from ..host import Host
from ..launcher import slot_of
from ..servers import serving
from ..servers.switch import retire_departed
from ..system import packages
from ..system.waiting import wait_until
from ..upkeep import timing
from ..upkeep.triggers import Due, due_rebuilds, reasons_for
from . import smoke

LONGEST_UPGRADE = 3600


def pending(host: Host) -> list[str]:
    if not host.arguments.if_due:
        if not host.state.incumbents():
            raise Failure(f"{host.spec.name} is not serving yet.", "Provision it first.")
        return ["look for a newer commit, and serve its build if it passes"]
    if not host.arguments.dry:
        wait_until(lambda: not packages.manager_is_busy(), LONGEST_UPGRADE, 1)
    elif packages.manager_is_busy():
        host.reporter.note("a package upgrade is under way, which a real run would wait for")
    due = _due(host)
    if due and (reason := timing.reason_to_wait(host)):
        host.reporter.note(f"a rebuild is due ({'; '.join(reasons_for(due))}), but {reason}")
        return []
    return [f"rebuild: {reason}" for reason in reasons_for(due)]


def apply(host: Host) -> Run | None:
    recorder = _if_due(host) if host.arguments.if_due else _by_hand(host)
    if recorder is None:
        return None
    for outcome in recorder.run.final_outcomes:
        if outcome.verdict == "unchanged":
            host.reporter.note(
                f"`{outcome.server}` stays as it is: {outcome.cause or 'there is nothing newer'}"
            )
    smoke.measure_promoted(host, recorder.run)
    return recorder.close()


def _due(host: Host) -> list[Due]:
    due = []
    for each in due_rebuilds(host):
        if host.supervisor.stopped_by_owner(slot_of(each.wanted.name)):
            host.reporter.note(
                f"a rebuild of `{each.wanted.name}` is due, but it was stopped by hand"
            )
        else:
            due.append(each)
    return due


def _by_hand(host: Host) -> Recorder:
    recorder = Recorder(host, "rebuild", ["asked for by hand"])
    for wanted in from_host_file(host):
        with recorder.attempt(wanted.name) as outcome:
            _move(recorder, wanted, wanted.source.newest(), outcome)
    if recorder.went_well:
        retire_departed(host)
    return recorder


def _if_due(host: Host) -> Recorder | None:
    if not (due := _due(host)):  # asked again under the lock, since another run may have seen to it
        return None
    recorder = Recorder(host, "rebuild", reasons_for(due))
    host.reporter.note(f"rebuilding because of: {'; '.join(recorder.run.reasons)}")
    for each in due:
        with recorder.attempt(each.wanted.name) as outcome:
            _unattended(recorder, each, outcome)
    return recorder


def _unattended(recorder: Recorder, due: Due, outcome: Outcome) -> None:
    host = recorder.host
    wanted, settled = due.wanted, due.wanted.settled_commit()
    if settled and not due.moves_commit:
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
    for commit in filter(None, (newest, settled)):
        if not was_turned_down(wanted, commit):
            _move(recorder, wanted, commit, outcome)
            return
        outcome.cause = f"commit {newest[:9]} was rejected or rolled back before"
    _mark_refreshed(wanted)


def _move(recorder: Recorder, wanted: Wanted, commit: str, outcome: Outcome) -> None:
    """A verdict either way settles the schedule; only a run that reached none is repeated."""
    settled = wanted.settled_commit()
    if settled and settled != commit and wanted.has_new_choices():
        # Those first, so that the new commit races on equal terms. A new model may need it, and then cannot.
        try:
            advance(wanted, settled, outcome)
        except Unfit as unfit:
            outcome = recorder.next_attempt(unfit)
        else:
            outcome = recorder.next_attempt(None)
    try:
        advance(wanted, commit, outcome)
    except Unfit:
        _mark_refreshed(wanted)
        raise
    _mark_refreshed(wanted)


def _mark_refreshed(wanted: Wanted) -> None:
    if server := wanted.host.state.servers.get(wanted.name):
        server.refreshed_at = time.time()
