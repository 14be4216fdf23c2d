"""The host's files: listing, receiving, collecting and removing them."""

import sys
from contextlib import suppress
from pathlib import Path

from ..builds import sandbox
from ..builds.store import read_build
from ..generations import garbage
from ..generations.garbage import unneeded_files
from ..host import Host
from ..jobs import lock
from ..models.store import is_ours, upload_target
from ..notify import metrics
from ..servers import handover, predecessors, transitions
from ..servers.migration import remove_idle_proxies
from ..spec import FilePart
from ..spec.answers import Inventory, KeptGeneration, Stored
from ..store import stored
from ..store.layout import SYSTEM_FOLDER
from ..store.state import Generation, is_set_up
from ..system import accounts
from ..system.clock import wait_until
from ..system.download import partial_of
from ..system.files import (
    CHUNK,
    remove,
    require_space,
    size_of,
    size_text,
    unfinished_versions,
)
from ..watch.process import end_watch
from .changes import CollectGarbage, Destroy
from .operation import Planned
from .queries import BytesReceived, Receive, TakeStock

SECONDS_FOR_A_JOB_TO_TIDY_UP = 10


def inventory(host: Host, asked: TakeStock) -> Inventory:
    builds = _builds(host)
    sizes = {Path(build.path).name: build.size for build in builds}
    return Inventory(
        generations=_generations(host, sizes),
        models=_models(host),
        builds=builds,
        size=size_of(host.layout.root),
        freeable=sum(map(size_of, unneeded_files(host, thorough=True))),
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
            models = sum(model.size for model in generation.files)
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
    models = [*host.state.models.values(), *(each for one in generations for each in one.files)]
    stored = {}
    for model in models:
        users = [one for one in generations if model.path in (each.path for each in one.files)]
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


def received(host: Host, asked: BytesReceived) -> int:
    """Count the bytes that have arrived, so that an upload can resume."""
    arrived = size_of(_partial(host, asked.part))
    require_space(host.layout.downloads, asked.part.size - arrived, asked.part.name)
    return arrived


def receive(host: Host, asked: Receive) -> None:
    with _partial(host, asked.part).open("ab") as file:
        while True:
            to_come = asked.part.size - file.tell()
            chunk = sys.stdin.buffer.read(min(CHUNK, to_come))
            if not chunk:
                return
            file.write(chunk)


def _partial(host: Host, part: FilePart) -> Path:
    return partial_of(upload_target(host, part))


def pending_gc(host: Host, asked: CollectGarbage) -> list[Planned]:
    unneeded = garbage.unneeded_files(host, thorough=True)
    return [Planned(f"remove {path} ({size_text(size_of(path))})") for path in unneeded]


def apply_gc(host: Host, asked: CollectGarbage) -> None:
    garbage.collect(host, thorough=True)


def pending_destroy(host: Host, asked: Destroy) -> list[Planned]:
    if not is_set_up(host.layout):
        return []
    names = host.spec.servers if host.lost_state else host.state.incumbents()
    planned = [Planned(f"stop and remove the server `{name}`") for name in names]
    for _ in predecessors.taken_over(host):
        planned.append(Planned("bring back the server of your own that was taken over"))
    ours = "the units, builds, downloaded models, keys and history"
    planned.append(Planned(f"remove {ours} in {host.layout.root}"))
    return planned


def apply_destroy(host: Host, asked: Destroy) -> None:
    layout = host.layout
    lock.cancel(layout)
    wait_until(lambda: not any(layout.jobs.glob("*.pyz")), SECONDS_FOR_A_JOB_TO_TIDY_UP)
    with lock.locked(layout, job="", subject=asked.subject):  # there is nothing to recover for
        remove_idle_proxies(host)
        remove(layout.agent)  # so that nothing starts the watch again
        end_watch(layout)
        transitions.remove_all(host)
        for name in predecessors.taken_over(host):
            handover.bring_back_predecessor(host, name)
        sandbox.leave(host)
        _remove_files(host)
    _remove_empty_folders(host)
    is_the_last = not SYSTEM_FOLDER.exists() and not host.supervisor.has_neighbours()
    if host.setup.scope == "system" and is_the_last:
        for name in (*accounts.ACCOUNTS, accounts.DOOR_ACCOUNT):
            accounts.delete_if_ours(name)


def _remove_files(host: Host) -> None:
    layout = host.layout
    # People keep models of their own in a folder of that name.
    models = [path for path in layout.models.glob("*") if is_ours(path)]
    folders = [folder for folder in layout.folders() if folder != layout.models]
    files = [layout.agent, layout.history, *metrics.files(host)]
    for path in (*files, layout.state, stored.twin_of(layout.state)):
        files += unfinished_versions(path)
    for path in (*models, *files, *folders):
        remove(path)
    stored.remove(layout.state)  # last, so that a destroy which is cut short can be run again


def _remove_empty_folders(host: Host) -> None:
    folders = [host.layout.models, host.layout.root]
    if host.layout.root.parent == SYSTEM_FOLDER:
        folders.append(SYSTEM_FOLDER)
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
