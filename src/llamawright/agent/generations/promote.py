"""From a commit to a verdict, for one server."""

import time
from itertools import dropwhile

from ..builds.recipe import settings_key, source_key
from ..candidates.candidate import Wanted, from_host_file
from ..candidates.rejections import attempt_key
from ..errors import Inconclusive, Unfit
from ..gate.gate import Gate
from ..history import Outcome
from ..host import Host
from ..measure.phases import Phase
from ..servers import serving
from ..servers.probation import CRASHES_IN_A_LOOP, start_probation
from ..servers.switch import holders_of_port, require_port, switch
from ..servers.takeover import can_hand_back, taking_over
from ..state import Generation, SpeedRecord
from ..system.files import require_space


def advance(wanted: Wanted, commit: str, outcome: Outcome) -> None:
    host = wanted.host
    outcome.commit = commit
    try:
        if candidate := _candidate(wanted, commit, outcome):
            if not _has_a_later_taker(wanted):
                host.state.commits.pop(source_key(wanted.engine), None)
            _try_and_promote(host, wanted.name, candidate, outcome)
    except Unfit as unfit:
        require_space(host.layout.root, 0, "a fair trial")  # on a full disk, anything fails
        host.state.rejected[attempt_key(wanted, commit)] = unfit.cause
        if wanted.proved_commit() is None:  # a new source, which would otherwise be tried every day
            host.state.rejected[attempt_key(wanted, None)] = unfit.cause
        raise
    host.state.rejected.pop(attempt_key(wanted, commit), None)


def _has_a_later_taker(wanted: Wanted) -> bool:
    """Whether a server further down the host file has yet to try the commit that was built for this source."""
    everyone = from_host_file(wanted.host)
    later = list(dropwhile(lambda other: other.name != wanted.name, everyone))[1:]
    same_source = [other for other in later if source_key(other.engine) == source_key(wanted.engine)]
    return any(other.proved_commit() is None for other in same_source)


def _candidate(wanted: Wanted, commit: str, outcome: Outcome) -> Generation | None:
    """None if the incumbent is already all that is wanted."""
    host, began = wanted.host, time.time()
    require_port(host, wanted.name, wanted.settings)
    if wanted.has_only_host_files():
        wanted.models(None)  # a missing one should not cost a compile
    build = wanted.build(commit)
    outcome.compile_seconds += build.compile_seconds if build.built_at >= began else 0
    models = wanted.models(build)
    incumbent = host.state.incumbent(wanted.name)
    if not incumbent or incumbent.key != wanted.key(build, models):
        return wanted.assemble(build, models)
    # Other words for the same server.
    incumbent.engine, incumbent.settings, incumbent.tuning = wanted.engine, wanted.settings, wanted.tuning
    if not serving.is_available(host, wanted.name) or serving.is_running(host, wanted.name):
        serving.revive(host, wanted.name)
    return None


def _try_and_promote(host: Host, name: str, candidate: Generation, outcome: Outcome) -> None:
    incumbent, started = host.state.incumbent(name), time.monotonic()
    rival = name if incumbent else next(iter(holders_of_port(host, name, candidate.settings)), name)
    with taking_over(host, name, candidate) as free_the_port:
        try:
            records = Gate(host, rival, candidate, outcome).judge()
        finally:
            outcome.gate_seconds += time.monotonic() - started
        if (client := serving.running_clients(host).get(rival)) and not serving.wait_for_idle(host, client):
            fix = "Raise `gate.idle_wait`."
            raise Inconclusive("The candidate passed, but the server always had a request open.", fix)
        host.state.generations_made += 1
        free_the_port()
        switch(host, name, candidate, outcome)
        _record_promotion(host, name, candidate, incumbent, records)
    outcome.verdict = "promoted"
    host.reporter.note(f"`{name}` now serves {candidate.title}")
    start_probation(host, name)


def _record_promotion(
    host: Host, name: str, candidate: Generation, incumbent: Generation | None, records: dict[Phase, SpeedRecord]
) -> None:
    server, probation = host.state.servers[name], host.spec.gate.probation
    server.records = records
    server.declined = sorted(set(server.declined) - {candidate.build.commit, settings_key(candidate.engine)})
    if incumbent:
        server.previous.insert(0, incumbent.id)
    if incumbent or can_hand_back(host, name):
        server.probation_until = probation and time.time() + probation + CRASHES_IN_A_LOOP * candidate.load_seconds
    if not incumbent or incumbent.build.commit != candidate.build.commit:
        server.refreshed_at = time.time()
    host.save()
