"""The agent's command line. Users' cron lines have `rebuild` and `watch`, and units the others."""

import gc
import sys
from pathlib import Path

from ..store.layout import Layout

USAGE = "usage: agent.pyz rebuild [--if-due] | tune --if-due | watch"
INTERRUPTED = 130


def main() -> int:
    archive = Path(__file__).absolute().parents[2]
    try:
        return run(archive, sys.argv[1:])
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        gc.freeze()  # or ending would search all that was imported for garbage


def run(archive: Path, words: list[str]) -> int:
    """Each verb imports only what it needs: the launcher's start-up is downtime, for one."""
    installed = Layout(archive.parent)
    match words:
        case ["launch", "door"]:
            from ..door.process import become

            return become(installed)
        case ["launch", "keeper"]:  # the loader
            from .loader import serve

            return serve(installed)
        case ["launch", service]:
            from .launcher import launch

            return launch(installed, service)
        case ["watch", "--stay"]:
            from ..watch.process import stay

            return stay(installed)
        case ["watch"]:
            from ..watch.process import start_from_cron

            return start_from_cron(installed)
    return _run_the_rest(archive, words)


def _run_the_rest(archive: Path, words: list[str]) -> int:
    from ..servers import predecessors
    from . import unattended

    installed = Layout(archive.parent)
    match words:
        case ["job", job]:
            return unattended.run_job(_layout_of_a_job(archive), job)
        case ["after-job", job]:
            return unattended.after_job(_layout_of_a_job(archive), job)
        case ["rebuild"]:
            return unattended.rebuild_host(installed, if_due=False)
        case ["rebuild", "--if-due"]:
            return unattended.rebuild_host(installed, if_due=True)
        case ["tune", "--if-due"]:
            return unattended.tune_host(installed)
        case ["warm", server]:
            return unattended.warm(installed, server)
        case ["renew", "--if-outdated"]:
            return unattended.renew_the_outdated(installed)
        case ["renew", server]:
            return unattended.renew(installed, server)
        case ["recover"]:
            return unattended.recover_host(installed)
        case ["undo", server, generation]:
            return unattended.undo(installed, server, generation)
        case ["predecessor", root, server]:
            return predecessors.become(Layout(Path(root)), server)
        case ["load"]:
            return unattended.load(installed)
        case ["unload", server]:
            return unattended.unload(installed, server)
        case ["unload", server, "--now"]:
            return unattended.unload_now(installed, server)
    print(USAGE, file=sys.stderr)
    return 2


def _layout_of_a_job(archive: Path) -> Layout:
    """A job runs from its own copy of the agent, in ROOT/private/jobs."""
    return Layout(archive.parents[2])
