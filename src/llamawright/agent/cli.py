"""The agent's command line."""

import sys
from pathlib import Path

from .launcher import launch
from .layout import Layout

USAGE = "usage: agent.pyz rebuild [--if-due]"


def main() -> int:
    archive = Path(__file__).absolute().parent.parent
    if sys.argv[1:2] == ["launch"]:
        return launch(Layout(archive.parent), sys.argv[2])
    from . import unattended  # not before, since the launcher's start-up is downtime
    from .servers import predecessors

    match sys.argv[1:]:
        case ["job", job]:
            return unattended.run_job(Layout(archive.parents[2]), job)
        case ["after-job", job]:
            return unattended.after_job(Layout(archive.parents[2]), job)
        case ["rebuild"] | ["rebuild", "--if-due"]:
            return unattended.rebuild_host(Layout(archive.parent), if_due="--if-due" in sys.argv)
        case ["recover"]:
            return unattended.recover_host(Layout(archive.parent))
        case ["predecessor", root, server]:
            return predecessors.become(Layout(Path(root)), server)
        case [("before-start" | "wake" | "rest") as verb, server]:
            return unattended.tend_idle_server(Layout(archive.parent), verb, server)
        case ["probation", server]:
            return unattended.watch_probation(Layout(archive.parent), server)
    print(USAGE, file=sys.stderr)
    return 2
