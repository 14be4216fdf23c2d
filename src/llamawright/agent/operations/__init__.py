"""Everything that the agent can be asked.

A change has `pending`, which only looks and says in words what would be done, and `apply`, which runs as a job.
"""

from collections.abc import Callable
from typing import Any, Protocol

from ..host import Host
from . import (
    advise,
    bench,
    bisect,
    build,
    destroy,
    doctor,
    fit,
    gc,
    guest,
    models,
    notifications,
    predecessors,
    queries,
    rebuild,
    rollback,
    serve,
    smoke,
    toolchain,
    tune,
    units,
    upload,
)


class Change(Protocol):
    def pending(self, host: Host) -> list[str]: ...

    def apply(self, host: Host) -> Any: ...


CHANGES: dict[str, Change] = {
    "guest": guest,
    "predecessors": predecessors,
    "toolchain": toolchain,
    "build": build,
    "models": models,
    "units": units,
    "notifications": notifications,
    "serve": serve,
    "smoke": smoke,
    "rebuild": rebuild,
    "rollback": rollback,
    "tune": tune,
    "bisect": bisect,
    "gc": gc,
    "destroy": destroy,
}
QUERIES: dict[str, Callable[[Host], Any]] = {
    "cpu": lambda host: host.facts.cpu,
    "detect": queries.detect,
    "doctor": doctor.diagnose,
    "fit": fit.check,
    "advise": advise.advise,
    "install": toolchain.script_for_sudo,
    "site": queries.site,
    "theirs": predecessors.running,
    "status": queries.status,
    "keys": queries.keys,
    "history": queries.history,
    "logs": queries.logs,
    "time": bench.time,
    "limits": bench.limits,
    "received": upload.received,
    "receive": upload.receive,
}
