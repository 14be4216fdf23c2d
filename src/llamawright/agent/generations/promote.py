"""From a commit to a verdict, for one server."""

import time

from ..builds.recipe import settings_key, source_key
from ..door.record import has_door
from ..errors import BadInput, Inconclusive, Unfit
from ..gate.gate import Gate
from ..gate.policy import Purpose
from ..gate.turns import obstacle_to_a_rebuild
from ..host import Host
from ..measure.phases import Phase
from ..servers import access, needs, ports, transitions
from ..servers.access import inherit_generations, known_as
from ..servers.probation import begin_probation, is_on_probation
from ..servers.state import (
    ServerState,
    load_failure,
    require_started,
    state_of,
)
from ..servers.switch import making_way, switch
from ..servers.takeover import can_hand_back, taking_over
from ..store.history import Outcome
from ..store.state import Generation, SpeedRecord
from ..system.files import require_space
from .candidate import Wanted, from_host_file
from .rejections import attempt_key, rollback_key
from .runs import note_the_attempt


def advance(
    wanted: Wanted,
    commit: str,
    purpose: Purpose,
    outcome: Outcome,
    take_over: bool = False,
    earlier_downtime: float = 0.0,
) -> None:
    """Make the server run what is wanted at that commit, if it passes the gate.

    With `take_over`, it may replace a server of the user's own that has its port.
    `earlier_downtime` is what this run has already cost the server.
    """
    host = wanted.host
    require_started(host, wanted.known_as)
    if wanted.settings.behind_door and not has_door(host.layout):
        raise BadInput("The host file's door has not been opened.", "Run `llamawright provision`.")
    outcome.commit = commit
    try:
        ports.require_port(host, wanted.name, wanted.settings, take_over)
        if candidate := _candidate(wanted, commit, outcome):
            note_the_attempt(host)
            if not _has_a_later_taker(wanted):
                host.state.commits.pop(source_key(wanted.engine), None)
            _try_and_promote(wanted, candidate, purpose, outcome, take_over, earlier_downtime)
        else:
            _keep_incumbent(wanted)
    except Unfit as unfit:
        _remember_rejection(wanted, commit, unfit)
        raise
    host.state.rejected.pop(attempt_key(wanted, commit), None)
    host.state.rejected.pop(rollback_key(wanted, commit), None)


def _candidate(wanted: Wanted, commit: str, outcome: Outcome) -> Generation | None:
    """Build and assemble the candidate. Returns None if the incumbent is all that is wanted."""
    began = time.time()
    if wanted.has_only_host_files():
        wanted.models(None)  # a missing one should not cost a compile
    if not wanted.existing_build(commit):
        _require_time_for_its_trial(wanted)
        note_the_attempt(wanted.host)
    build = wanted.build(commit)
    if build.built_at >= began:
        outcome.compile_seconds += build.compile_seconds
    models = wanted.models(build)
    if wanted.is_met_by_the_incumbent(build, models):
        return None
    return wanted.assemble(build, models)


def _require_time_for_its_trial(wanted: Wanted) -> None:
    if obstacle := obstacle_to_a_rebuild(wanted.host, wanted.known_as):
        raise obstacle


def _keep_incumbent(wanted: Wanted) -> None:
    """Record the new words for the same server, and see that it runs unless it is unloaded."""
    host = wanted.host
    incumbent = host.state.incumbents()[wanted.name]
    incumbent.engine = wanted.engine
    incumbent.settings = wanted.settings
    incumbent.tuning = wanted.tuning
    if state_of(host, wanted.name) is not ServerState.UNLOADED or load_failure(host, wanted.name):
        transitions.revive(host, wanted.name)


def _has_a_later_taker(wanted: Wanted) -> bool:
    """Whether a server further down the host file has yet to try the commit that was built."""
    if source_key(wanted.engine) not in wanted.host.state.commits:
        return False
    comes_later = False
    for other in from_host_file(wanted.host):
        same_source = source_key(other.engine) == source_key(wanted.engine)
        if comes_later and same_source and other.fixed_commit() is None:
            return True
        if other.name == wanted.name:
            comes_later = True
    return False


def _remember_rejection(wanted: Wanted, commit: str, unfit: Unfit) -> None:
    host = wanted.host
    require_space(host.layout.root, 0, "testing a new version")  # on a full disk, anything fails
    host.state.rejected[attempt_key(wanted, commit)] = unfit.cause
    if wanted.fixed_commit() is None:  # a new source, which would otherwise be tried every day
        host.state.rejected[attempt_key(wanted, None)] = unfit.cause


def _try_and_promote(
    wanted: Wanted,
    candidate: Generation,
    purpose: Purpose,
    outcome: Outcome,
    take_over: bool,
    earlier_downtime: float,
) -> None:
    host = wanted.host
    name = wanted.name
    rival = known_as(host, name, candidate.settings)
    incumbent = host.state.incumbent(rival)
    computes_the_same = incumbent is not None and wanted.computes_the_same(incumbent, candidate)
    if incumbent:
        incumbent.left_on_probation = is_on_probation(host, rival)
    began = time.monotonic()
    with taking_over(host, name, candidate, outcome, take_over) as free_the_port:
        try:
            gate = Gate(host, rival, candidate, purpose, outcome, earlier_downtime)
            records = gate.judge(computes_the_same=computes_the_same)
        finally:
            outcome.gate_seconds += time.monotonic() - began
        with making_way(host, rival, candidate, host.consent):
            _require_its_files(host, candidate)
            host.state.generations_made += 1
            free_the_port()
            switch(host, name, candidate, outcome, is_new=True)
            if rival != name:
                inherit_generations(host, name, rival)
            _record_promotion(host, name, candidate, incumbent, records)
    if rival != name:
        access.key_file(host, rival).unlink(missing_ok=True)
    outcome.verdict = "promoted"
    host.reporter.note(f"`{name}` now serves {candidate.model.name} with {candidate.build.title}")
    if obstacle := obstacle_to_a_rebuild(host, name):
        warning = f"`{name}` cannot be rebuilt. {obstacle.cause} {obstacle.fix}"
        outcome.warnings.append(warning)
        host.reporter.warn(warning)


def _require_its_files(host: Host, candidate: Generation) -> None:
    """A trial and a wait for a quiet moment can take long enough for a file to be replaced."""
    if lack := needs.what_it_lacks(host, candidate):
        raise Inconclusive(f"The new version passed, but {lack}.")


def _record_promotion(
    host: Host,
    name: str,
    candidate: Generation,
    incumbent: Generation | None,
    records: dict[Phase, SpeedRecord],
) -> None:
    server = host.state.servers[name]
    server.records = records
    host.state.removed.pop(name, None)
    now_accepted = {candidate.build.commit, settings_key(candidate.engine)}
    server.declined = sorted(set(server.declined) - now_accepted)
    if incumbent:
        server.previous.insert(0, incumbent.id)
    if incumbent or can_hand_back(host, name):
        begin_probation(host, server, candidate)
    if not incumbent or incumbent.build.commit != candidate.build.commit:
        server.refreshed_at = time.time()
    host.save()
