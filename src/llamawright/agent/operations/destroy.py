"""Removing what we installed."""

from contextlib import suppress

from ..builds import compiler_cache
from ..host import Host
from ..jobs import lock
from ..models.store import is_ours
from ..notify import metrics
from ..servers import predecessors, transitions
from ..store import stored
from ..store.layout import SYSTEM_FOLDER
from ..store.state import is_set_up
from ..system import accounts
from ..system.files import remove, unfinished_versions
from ..system.waiting import wait_until
from ..watch.process import end_watch
from .changes import Destroy
from .operation import Planned

SECONDS_FOR_A_JOB_TO_TIDY_UP = 10


def pending(host: Host, asked: Destroy) -> list[Planned]:
    if not is_set_up(host.layout):
        return []
    names = host.spec.servers if host.lost_state else host.state.incumbents()
    planned = [Planned(f"stop and remove the server `{name}`") for name in names]
    for _ in predecessors.taken_over(host):
        planned.append(Planned("bring back the server of your own that was taken over"))
    ours = "the units, builds, downloaded models, keys and history"
    planned.append(Planned(f"remove {ours} in {host.layout.root}"))
    return planned


def apply(host: Host, asked: Destroy) -> None:
    layout = host.layout
    lock.cancel(layout)
    wait_until(lambda: not any(layout.jobs.glob("*.pyz")), SECONDS_FOR_A_JOB_TO_TIDY_UP)
    with lock.locked(layout, job="", subject=asked.subject):  # there is nothing to recover for
        remove(layout.agent)  # so that nothing starts the watch again
        end_watch(layout)
        transitions.remove_all(host)
        for name in predecessors.taken_over(host):
            transitions.bring_back_predecessor(host, name)
        compiler_cache.leave(host)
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
