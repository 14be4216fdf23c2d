"""Going back to a generation that has served before. It needs no network and no compiler."""

import time

from ..builds.recipe import settings_key
from ..candidates.candidate import Wanted
from ..candidates.rejections import attempt_key
from ..errors import BadInput, Failure
from ..history import Outcome
from ..host import Host
from ..launcher import features_lost
from ..servers import serving
from ..servers.switch import switch
from ..state import Generation


def target_of(host: Host, name: str, wanted: str | None = None) -> Generation:
    previous = host.state.servers[name].previous
    if not previous:
        raise Failure(f"The server `{name}` has no earlier generation to go back to.")
    if wanted and wanted not in previous:
        raise BadInput(
            f"The server `{name}` has no earlier generation {wanted}.", f"Choose from {', '.join(previous)}."
        )
    target = host.state.generations[wanted or previous[0]]
    if lost := features_lost(target.build):
        raise Failure(f"{target.title.capitalize()} needs {', '.join(lost)}, which the CPU no longer has.")
    return target


def roll_back(host: Host, name: str, target: Generation, outcome: Outcome) -> None:
    server, undone = host.state.servers[name], host.state.incumbent(name)
    assert undone
    if client := serving.running_clients(host).get(name):
        serving.wait_for_idle(host, client, at_most=30)  # a bad build may never finish its request
    switch(host, name, target, outcome)
    server.previous = server.previous[server.previous.index(target.id) + 1 :]
    server.records, server.probation_until, server.refreshed_at = {}, 0, time.time()
    # So that the timer brings back neither the commit, nor the engine settings, nor that very build.
    left = {undone.build.commit, settings_key(undone.engine)}
    restored = {target.build.commit, settings_key(target.engine)}
    server.declined = sorted({*server.declined, *left} - restored)
    attempt = attempt_key(Wanted(host, name, undone.settings, undone.engine), undone.build.commit)
    host.state.rejected[attempt] = "It was rolled back."
    host.save()
    outcome.verdict, outcome.commit = "rolled back", target.build.commit
    host.reporter.note(f"`{name}` is back on {target.title}")
