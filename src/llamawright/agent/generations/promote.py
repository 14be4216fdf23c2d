"""From a commit to a verdict, for one server."""

import time

from .. import archive
from ..builds.recipe import source_key
from ..codec import fingerprint
from ..errors import Inconclusive, Unfit
from ..history import Outcome
from ..host import Host
from ..models.store import key_of
from ..state import Generation, Phase, Record
from ..system.files import require_space
from . import serving
from .candidate import Wanted
from .gate import Gate
from .switch import require_port, switch


def attempt_key(wanted: Wanted, commit: str | None) -> str:
    """A rejection holds for this commit, on these facts, with these settings. No commit means any."""
    host, settings = wanted.host, wanted.settings
    models = [key_of(host, sources) for sources in (settings.model, settings.draft)]
    return fingerprint(
        wanted.name, wanted.recipe.build_id(commit or source_key(wanted.engine)), settings, models, host.spec.gate
    )


def advance(wanted: Wanted, commit: str, outcome: Outcome) -> None:
    host = wanted.host
    outcome.commit = commit
    try:
        _advance(host, wanted, commit, outcome)
    except Unfit as unfit:
        require_space(host.layout.root, 0, "a fair trial")  # on a full disk, anything fails
        host.state.rejected[attempt_key(wanted, commit)] = unfit.cause
        host.state.commits.pop(source_key(wanted.engine), None)
        if wanted.settled_commit() is None:  # a new source, which would otherwise be tried every day
            host.state.rejected[attempt_key(wanted, None)] = unfit.cause
        raise


def _advance(host: Host, wanted: Wanted, commit: str, outcome: Outcome) -> None:
    name, began = wanted.name, time.time()
    require_port(host, name, wanted.settings)
    build = wanted.build(commit)
    outcome.compile_seconds = build.compile_seconds if build.built_at >= began else 0
    model, draft = wanted.models(build)
    incumbent = host.state.incumbent(name)
    if incumbent and incumbent.key == wanted.key(build, model, draft):
        incumbent.engine, incumbent.settings = (wanted.engine, wanted.settings)  # other words for the same server
        serving.revive(host, name)
        return
    candidate = wanted.assemble(build, model, draft)
    started = time.monotonic()
    try:
        records = Gate(host, name, candidate, outcome).judge()
    finally:
        outcome.gate_seconds = time.monotonic() - started
    if (client := serving.running_clients(host).get(name)) and not serving.wait_for_idle(host, client):
        raise Inconclusive("The candidate passed, but the server always had a request open.", "Raise `gate.idle_wait`.")
    host.state.generations_made += 1
    switch(host, name, candidate, outcome)
    _record_promotion(host, name, candidate, incumbent, records)
    host.state.rejected.pop(attempt_key(wanted, commit), None)
    host.save()
    outcome.verdict = "promoted"
    host.reporter.note(f"`{name}` now serves {candidate.title}")
    start_probation(host, name)


def _record_promotion(
    host: Host, name: str, candidate: Generation, incumbent: Generation | None, records: dict[Phase, Record]
) -> None:
    server = host.state.servers[name]
    server.records = records
    host.state.commits.pop(source_key(candidate.engine), None)
    if incumbent:
        server.previous.insert(0, incumbent.id)
        server.probation_until = time.time() + host.spec.gate.probation
    if not incumbent or incumbent.build.commit != candidate.build.commit:
        server.refreshed_at = time.time()


def start_probation(host: Host, name: str) -> None:
    if host.state.servers[name].probation_until > time.time():
        host.supervisor.detach(f"probation-{time.time_ns()}", archive.command(host.layout.agent, "probation", name))
