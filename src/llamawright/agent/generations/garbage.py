"""What is no longer needed. Nothing that a kept generation uses is ever on the list."""

from pathlib import Path

from ..door import prompts
from ..host import Host
from ..models import repacked
from ..models.store import is_ours, sources_key
from ..spec import ROLES, ServerSpec
from ..store import applied
from ..store.state import Generation, Model
from ..system.files import remove

REJECTIONS_KEPT = 100
REMADE_WHEN_NEEDED = (
    *("build", "venv", "archives", "cache", "tmp"),
    *("converted", "matrices", "parked"),
)


def unneeded_files(host: Host, thorough: bool) -> list[Path]:
    """List what can go.

    `thorough` adds removed servers' files, and what only saves time: unfinished downloads, tuning's
    builds, the quantisations that were not chosen, saved prompts, and most of the build sandbox.
    """
    layout = host.layout
    used = (
        _model_folders_in_use(host, thorough)
        | _builds_in_use(host, thorough)
        | _corpora_in_use(host, thorough)
    )
    if not thorough:
        for server in host.state.servers.values():
            used |= {layout.builds / build for build in server.search.builds}
            if server.search.key:  # an unfinished search may have made these
                used.update(layout.corpora.glob("*"), repacked.folders(host))
    ours = [*layout.builds.glob("*"), *filter(is_ours, layout.models.glob("*"))]
    ours += layout.corpora.glob("*")
    unneeded = [path for path in ours if path not in used]
    unneeded += prompts.unused_folders(layout, _kept_generations(host, thorough).values())
    if host.lost_state:
        unneeded = []  # there is no knowing which are in use
    if thorough:
        unneeded += _scratch(host)
    return sorted(path for path in unneeded if path.exists())


def collect(host: Host, thorough: bool) -> None:
    state = host.state
    if thorough:
        for path in _scratch(host):  # first, since saving the state takes room
            remove(path)
    unneeded = unneeded_files(host, thorough)
    state.models = _wanted_models(host, thorough)
    state.generations = _kept_generations(host, thorough)
    if thorough:
        state.removed = {}
    for server in state.servers.values():
        server.previous = server.previous[: host.spec.rebuild.keep]
    state.rejected = dict(list(state.rejected.items())[-REJECTIONS_KEPT:])
    host.save()  # first, so that the state never names a file that has gone
    for path in unneeded:
        remove(path)


def spare_what_is_asked_for(host: Host) -> None:
    """Note the host file's models, so that no timer removes them if it fails to come into force."""
    if not applied.are_in_force(host.layout, host.setup):
        for name, server in host.spec.servers.items():
            spare(host, name, server)
        host.save()


def spare(host: Host, name: str, server: ServerSpec) -> None:
    """Keep one server's models until a host file comes into force. The caller saves the state."""
    keys = [sources_key(host, server.sources(role)) for role in ROLES]
    host.state.asked[name] = sorted({*host.state.asked.get(name, ()), *keys})


def _scratch(host: Host) -> list[Path]:
    layout = host.layout
    in_the_sandbox = [layout.work / name for name in REMADE_WHEN_NEEDED]
    return [*layout.downloads.glob("*"), *in_the_sandbox, *prompts.saved(layout)]


def _kept_generations(host: Host, thorough: bool) -> dict[str, Generation]:
    """Return those in service, those kept for a rollback, and those that hold a speed record."""
    kept: set[str | None] = set() if thorough else {*host.state.removed.values()}
    for server in host.state.servers.values():
        kept |= {server.current, *server.previous[: host.spec.rebuild.keep]}
        kept |= {record.generation for record in server.records.values()}
    generations = host.state.generations
    return {number: generation for number, generation in generations.items() if number in kept}


def _wanted_models(host: Host, thorough: bool) -> dict[str, Model]:
    servers = list(host.spec.servers.values())
    servers += [generation.settings for generation in _kept_generations(host, thorough).values()]
    keys = {sources_key(host, server.sources(role)) for server in servers for role in ROLES}
    if not thorough:
        keys.update(*host.state.asked.values())
        for search in (server.search for server in host.state.servers.values()):
            if search.key:  # it is unfinished, and would fetch them again
                keys.update(sources_key(host, [source]) for source in search.drafters or ())
        for name, incumbent in host.state.incumbents().items():
            keys.update(host.state.servers[name].offers.get(incumbent.model.identity, ()))
    return {key: model for key, model in host.state.models.items() if key in keys}


def _corpora_in_use(host: Host, thorough: bool) -> set[Path]:
    servers = [generation.settings for generation in _kept_generations(host, thorough).values()]
    servers += host.spec.servers.values()
    return {Path(server.suffix_corpus) for server in servers if server.suffix_corpus}


def _model_folders_in_use(host: Host, thorough: bool) -> set[Path]:
    """Return each model with all its parents, because a user's own may lie in a folder of ours."""
    models = list(_wanted_models(host, thorough).values())
    for generation in _kept_generations(host, thorough).values():
        models += generation.files
    used = set()
    for model in models:
        used |= {Path(model.path), *Path(model.path).parents}
    return used


def _builds_in_use(host: Host, thorough: bool) -> set[Path]:
    """Return the kept generations' builds, and those that still await a verdict."""
    builds = host.layout.builds
    used = {
        builds / generation.build.id for generation in _kept_generations(host, thorough).values()
    }
    awaiting = list(host.state.commits.values())
    incumbents = host.state.incumbents().values()
    awaiting += [each.build.commit for each in incumbents if each.build.archive]
    if host.state.last_run:
        awaiting += host.state.last_run.undecided
    for commit in awaiting:
        used.update(builds.glob(f"*-{commit[:9]}-*"))
    return used
