"""Going back to a generation that has served before. It needs no network and no compiler."""

import time

from ..builds.recipe import settings_key
from ..errors import BadInput, Failure
from ..gate.policy import differ_in_choices
from ..host import Host
from ..servers import access, activity, needs
from ..servers.probation import begin_probation, end_probation
from ..servers.state import (
    is_stopped,
)
from ..servers.switch import making_way, switch
from ..servers.transitions import IN_ANY_CASE
from ..store.history import Outcome
from ..store.state import Generation
from .candidate import Wanted
from .rejections import ROLLED_BACK, rollback_key


def target_of(host: Host, name: str, number: str | None = None) -> Generation:
    """Return the generation to go back to: that one, or else the one before."""
    previous = host.state.servers[name].previous
    if not previous:
        raise Failure(f"The server `{name}` has no earlier version to go back to.")
    if number and number not in previous:
        cause = f"The server `{name}` has no earlier version {number}."
        raise BadInput(cause, f"Choose from {', '.join(previous)}.")
    target = host.state.generations[number or previous[0]]
    access.carry_over(host.state.incumbents()[name], target)
    if lack := needs.why_it_would_not_start(host, target):
        others = ", ".join(other for other in previous if other != target.id)
        fix = f"Put that right, or choose from {others} with --to." if others else ""
        raise Failure(f"`{name}` cannot go back to {target.title}: {lack}.", fix)
    return target


def roll_back(host: Host, name: str, target: Generation, outcome: Outcome) -> None:
    server = host.state.servers[name]
    undone = host.state.incumbents()[name]
    with making_way(host, name, target, IN_ANY_CASE, activity.BRIEF):
        if is_stopped(host, name):
            server.current = target.id
        else:
            switch(host, name, target, outcome, is_new=False)
        server.previous = server.previous[server.previous.index(target.id) + 1 :]
        server.records = {}
        if target.left_on_probation and target.build.id == undone.build.id:
            begin_probation(host, server, target)  # the fault may be that build's
        else:
            end_probation(server)
        server.refreshed_at = time.time()
        _decline(host, name, undone, target)
        host.save()
    outcome.verdict = "rolled back"
    outcome.commit = target.build.commit
    host.reporter.note(f"`{name}` is back on {target.title}")
    if differ_in_choices(undone, target):
        host.reporter.note(
            "If this undid an edit of the host file, undo the edit too, or the next "
            "`llamawright provision` applies it again."
        )


def _decline(host: Host, name: str, undone: Generation, target: Generation) -> None:
    """Keep the timer from bringing back the commit, the engine settings, or that very build."""
    server = host.state.servers[name]
    left = {undone.build.commit, settings_key(undone.engine)}
    restored = {target.build.commit, settings_key(target.engine)}
    server.declined = sorted({*server.declined, *left} - restored)
    is_the_same = target.build.id == undone.build.id and not differ_in_choices(undone, target)
    if is_the_same:  # but for what was carried over, so its own rebuilds must go on
        return
    as_it_was = Wanted(host, name, undone.settings, undone.engine)
    host.state.rejected[rollback_key(as_it_was, undone.build.commit)] = ROLLED_BACK
