"""What is no longer needed. Nothing that a kept generation uses is ever on the list."""

from pathlib import Path

from ..host import Host
from ..models.store import is_ours, sources_key
from ..spec import ROLES
from ..state import Generation, Model
from ..system.files import remove

REJECTIONS_KEPT = 100
REMADE_WHEN_NEEDED = ("build", "venv", "archives", "cache", "tmp", "converted", "parked")


def kept_generations(host: Host) -> dict[str, Generation]:
    kept = set()
    for server in host.state.servers.values():
        kept |= {server.current, *server.previous[: host.spec.rebuild.keep]}
        kept |= {record.generation for record in server.records.values()}
    return {number: generation for number, generation in host.state.generations.items() if number in kept}


def garbage(host: Host, thorough: bool) -> list[Path]:
    """`thorough` adds what only saves time: unfinished downloads, tuning's builds, and most of the workshop."""
    layout, generations = host.layout, kept_generations(host).values()
    models = [*_wanted_models(host).values(), *(model for each in generations for model in each.models)]
    # Whole parents, because a user's own file may lie in a folder of ours.
    used = {folder for model in models for folder in (Path(model.path), *Path(model.path).parents)}
    used |= {layout.builds / generation.build.id for generation in generations}
    awaiting = (*host.state.commits.values(), *(host.state.last_run.undecided if host.state.last_run else ()))
    used |= {path for commit in awaiting for path in layout.builds.glob(f"*-{commit[:9]}-*")}
    if not thorough:
        used |= {layout.builds / build for server in host.state.servers.values() for build in server.search.builds}
    ours = [*layout.builds.glob("*"), *filter(is_ours, layout.models.glob("*"))]
    found = [path for path in ours if path not in used]
    if thorough:
        found += [*layout.downloads.glob("*"), *(layout.work / name for name in REMADE_WHEN_NEEDED)]
    return sorted(path for path in found if path.exists())


def collect(host: Host, thorough: bool) -> None:
    state, unneeded = host.state, garbage(host, thorough)
    state.generations, state.models = kept_generations(host), _wanted_models(host)
    for server in state.servers.values():
        server.previous = server.previous[: host.spec.rebuild.keep]
    state.rejected = dict(list(state.rejected.items())[-REJECTIONS_KEPT:])
    host.save()  # first, so that the state never names a file that has gone
    for path in unneeded:
        remove(path)


def _wanted_models(host: Host) -> dict[str, Model]:
    servers = [*host.spec.servers.values(), *(each.settings for each in kept_generations(host).values())]
    keys = {sources_key(host, server.sources(role)) for server in servers for role in ROLES}
    return {key: model for key, model in host.state.models.items() if key in keys}
