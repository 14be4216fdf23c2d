"""The agent's command line. Installed units call these verbs, so they keep their names."""

import sys
from pathlib import Path

from .launcher import launch
from .layout import Layout

USAGE = "usage: agent.pyz rebuild [--if-due]"


def main() -> int:
    archive = Path(__file__).absolute().parent.parent
    installed = Layout(archive.parent)
    if sys.argv[1:2] == ["launch"]:
        return launch(installed, sys.argv[2])
    from . import unattended  # not before, since the launcher's start-up is downtime
    from .servers import predecessors

    match sys.argv[1:]:
        case ["job", job]:
            return unattended.run_job(_layout_of_a_job(archive), job)
        case ["after-job", job]:
            return unattended.after_job(_layout_of_a_job(archive), job)
        case ["rebuild"]:
            return unattended.rebuild_host(installed, if_due=False)
        case ["rebuild", "--if-due"]:
            return unattended.rebuild_host(installed, if_due=True)
        case ["recover"]:
            return unattended.recover_host(installed)
        case ["predecessor", root, server]:
            return predecessors.become(Layout(Path(root)), server)
        case ["before-start", server]:
            return unattended.before_start(installed, server)
        case ["wake", server]:
            return unattended.wake(installed, server)
        case ["rest", server]:
            return unattended.rest(installed, server)
        case ["probation", server]:
            return unattended.watch_probation(installed, server)
    print(USAGE, file=sys.stderr)
    return 2


def _layout_of_a_job(archive: Path) -> Layout:
    """A job runs from its own copy of the agent, in ROOT/private/jobs."""
    return Layout(archive.parents[2])
