"""Removing what we installed. It is not a job, because it removes what jobs run from."""

from contextlib import suppress

from ..host import Host
from ..jobs import lock
from ..layout import SYSTEM_FOLDER
from ..models.store import is_ours
from ..servers import predecessors, transitions
from ..system import accounts
from ..system.files import remove
from ..system.waiting import wait_until
from ..upkeep import metrics


def pending(host: Host) -> list[str]:
    if not host.layout.state.exists():
        return []
    servers = [f"stop and remove the server `{name}`" for name in host.state.incumbents()]
    servers += ["bring back the server of your own that was taken over" for _ in _taken_over(host)]
    return [
        *servers,
        f"remove the units, builds, downloaded models, keys and history in {host.layout.root}",
    ]


def apply(host: Host) -> None:
    layout = host.layout
    lock.cancel(layout)
    wait_until(lambda: not any(layout.jobs.glob("*.pyz")), 10)  # a job tidies up after itself
    with lock.locked(layout, "", "destroy"):
        transitions.remove_all(host)
        for name in _taken_over(host):
            transitions.bring_back_predecessor(host, name)
        # People keep models of their own in a folder of that name.
        for path in filter(is_ours, layout.models.glob("*")):
            remove(path)
        ours = [folder for folder in layout.folders() if folder != layout.models]
        for path in (layout.agent, layout.history, *metrics.files(host), *ours, layout.state):
            remove(path)
    for folder in (
        layout.models,
        layout.root,
        *([SYSTEM_FOLDER] if layout.root.parent == SYSTEM_FOLDER else []),
    ):
        with suppress(OSError):
            folder.rmdir()
    if (
        host.setup.scope == "system"
        and not SYSTEM_FOLDER.exists()
        and not host.supervisor.has_neighbours()
    ):
        for name in accounts.ACCOUNTS:
            accounts.delete_if_ours(name)


def _taken_over(host: Host) -> list[str]:
    return [name for name, each in predecessors.remembered(host.layout).items() if each.stopped]
