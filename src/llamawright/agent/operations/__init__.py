"""Everything that the agent can be asked. Each is imported only then, since start-up is most of what a look costs.

A change is a module of that name. Its `pending` only looks, and says in words what would be done; its `apply` runs as
a job.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, Protocol, cast

from ..host import Host

QUERIES = {
    "cpu": "queries.cpu",
    "detect": "queries.detect",
    "doctor": "doctor.diagnose",
    "fit": "fit.check",
    "advise": "advise.advise",
    "install": "toolchain.script_for_sudo",
    "site": "queries.site",
    "theirs": "predecessors.running",
    "status": "queries.status",
    "keys": "queries.keys",
    "history": "queries.history",
    "logs": "queries.logs",
    "time": "bench.time",
    "limits": "bench.limits",
    "received": "upload.received",
    "receive": "upload.receive",
}


class Change(Protocol):
    def pending(self, host: Host) -> list[str]: ...

    def apply(self, host: Host) -> Any: ...


def change(name: str) -> Change:
    return cast(Change, import_module(f".{name}", __name__))


def query(name: str) -> Callable[[Host], Any]:
    module, _, function = QUERIES[name].partition(".")
    return cast(Callable[[Host], Any], getattr(import_module(f".{module}", __name__), function))
