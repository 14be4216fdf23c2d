"""What the host keeps, and how much of the disk each part takes."""

from pathlib import Path

from ..builds.store import read_build
from ..generations.garbage import garbage
from ..host import Host
from ..models.store import is_ours
from ..spec.answers import Inventory, KeptGeneration, Stored
from ..store.state import Generation
from ..system.files import size_of
from .queries import TakeStock


def inventory(host: Host, asked: TakeStock) -> Inventory:
    builds = _builds(host)
    sizes = {Path(build.path).name: build.size for build in builds}
    return Inventory(
        generations=_generations(host, sizes),
        models=_models(host),
        builds=builds,
        size=size_of(host.layout.root),
        freeable=sum(map(size_of, garbage(host, thorough=True))),
    )


def _generations(host: Host, build_sizes: dict[str, int]) -> list[KeptGeneration]:
    kept = []
    for name, server in host.state.servers.items():
        holders = [record.generation for record in server.records.values()]
        for number in dict.fromkeys([server.current or "", *server.previous, *holders]):
            generation = host.state.generations.get(number)
            if generation is None:
                continue
            earlier = number in server.previous
            models = sum(model.size for model in generation.models)
            entry = KeptGeneration(
                generation=number,
                server=name,
                role="serving" if number == server.current else "rollback" if earlier else "record",
                build=generation.build.title,
                model=generation.model.name,
                size=build_sizes.get(generation.build.id, 0) + models,
                speeds=generation.best_known_speeds,
            )
            kept.append(entry)
    return kept


def _models(host: Host) -> list[Stored]:
    generations = host.state.generations.values()
    models = [*host.state.models.values(), *(each for one in generations for each in one.models)]
    stored = {}
    for model in models:
        users = [one for one in generations if model.path in (each.path for each in one.models)]
        path = Path(model.mounts.get(model.path, model.path))
        is_in_the_store = path.is_relative_to(host.layout.models) and is_ours(path.parent)
        if path.exists():
            stored[path] = Stored(model.name, str(path), model.size, _ids(users), is_in_the_store)
    return list(stored.values())


def _builds(host: Host) -> list[Stored]:
    stored = []
    for folder in sorted(host.layout.builds.glob("[!.]*")):
        build = read_build(host, folder.name)
        users = [one for one in host.state.generations.values() if one.build.id == folder.name]
        name = build.title if build else folder.name
        stored.append(Stored(name, str(folder), size_of(folder), _ids(users)))
    return stored


def _ids(generations: list[Generation]) -> tuple[str, ...]:
    return tuple(generation.id for generation in generations)
