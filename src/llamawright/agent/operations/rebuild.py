"""Building beside the running server and promoting what passes. By hand or by timer, this is the code."""

import time

from ..errors import Failure, Unfit
from ..generations import garbage, serving
from ..generations.candidate import Wanted, from_host_file
from ..generations.promote import advance, attempt_key
from ..generations.runs import Ledger
from ..history import Outcome, Run
from ..host import Host
from ..system import packages
from ..system.waiting import wait_until
from ..upkeep import timing
from ..upkeep.triggers import Due, due_rebuilds

LONGEST_UPGRADE = 3600


def pending(host: Host) -> list[str]:
    if not host.state.incumbents():
        if host.arguments.if_due:
            return []
        raise Failure(f"{host.spec.name} is not serving yet.", "Provision it first.")
    if not host.arguments.if_due:
        return ["look for a newer commit, and serve its build if it passes"]
    wait_until(lambda: not packages.manager_is_busy(), LONGEST_UPGRADE, 1)
    due = due_rebuilds(host)
    if due and (reason := timing.reason_to_wait(host, due)):
        host.reporter.note(f"a rebuild is due ({'; '.join(_reasons(due))}), but {reason}")
        return []
    return [f"rebuild: {reason}" for reason in _reasons(due)]


def apply(host: Host) -> Run | None:
    if host.arguments.if_due:
        due = due_rebuilds(host)  # again, under the lock: another run may have seen to it
        if not due:
            return None
        ledger = Ledger(host, "rebuild", _reasons(due))
        host.reporter.note(f"rebuilding because of: {'; '.join(ledger.run.reasons)}")
        for each in due:
            with ledger.entry(each.wanted.name) as outcome:
                _unattended(host, each, outcome)
    else:
        ledger = Ledger(host, "rebuild", ["asked for by hand"])
        for wanted in from_host_file(host):
            with ledger.entry(wanted.name) as outcome:
                _refresh(host, wanted, wanted.source.newest(), outcome)
    for outcome in ledger.run.outcomes:
        if outcome.verdict == "unchanged":
            host.reporter.note(f"`{outcome.server}` stays as it is: {outcome.cause or 'there is nothing newer'}")
    # A rejected build goes too, or a year of rejections would fill the disk. An undecided one is tried again.
    if all(outcome.verdict not in ("inconclusive", "failed") for outcome in ledger.run.outcomes):
        garbage.collect(host, thorough=False)
    return ledger.close()


def _unattended(host: Host, due: Due, outcome: Outcome) -> None:
    wanted, server = due.wanted, host.state.servers[due.wanted.name]
    settled = wanted.settled_commit()
    if settled and not due.moves_commit:
        advance(wanted, settled, outcome)
        return
    try:
        commit = wanted.source.newest(host.spec.rebuild.commit_age, settled)
    except Failure as failure:
        if not settled or serving.is_running(host, wanted.name):
            raise
        host.reporter.warn(f"The server is down, so its own commit is rebuilt. {failure.cause}")
        advance(wanted, settled, outcome)
        return
    if settled and (commit in server.declined or attempt_key(wanted, commit) in host.state.rejected):
        outcome.cause = f"commit {commit[:9]} was rejected or rolled back before"
        commit = settled
    _refresh(host, wanted, commit, outcome)


def _refresh(host: Host, wanted: Wanted, commit: str, outcome: Outcome) -> None:
    """A verdict either way settles the schedule; only a run that reached none is repeated."""
    try:
        advance(wanted, commit, outcome)
    except Unfit:
        _mark_refreshed(host, wanted.name)
        raise
    _mark_refreshed(host, wanted.name)


def _mark_refreshed(host: Host, name: str) -> None:
    if name in host.state.servers:
        host.state.servers[name].refreshed_at = time.time()


def _reasons(due: list[Due]) -> list[str]:
    return list(dict.fromkeys(reason for each in due for reason in each.reasons.values()))
