"""Changes as steps that can be listed before they are run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from llamawright.agent.progress import Reporter
from llamawright.config.proxmox import ProxmoxSpec
from llamawright.proxmox import privileges, tasks
from llamawright.proxmox.client import Client, Parameters, Refused

ATTEMPTS = 5
Result = TypeVar("Result")


@dataclass(frozen=True)
class Step:
    action: str
    run: Callable[[], object]


@dataclass(frozen=True)
class Cluster:
    """The cluster as one host file deals with it."""

    name: str
    spec: ProxmoxSpec
    client: Client
    reporter: Reporter

    def task(self, action: str, method: str, path: str, parameters: Parameters | None = None) -> Step:
        def attempt() -> None:
            tasks.finish(self.client, self.client.begin(method, path, parameters), action, self.reporter)

        return Step(action, lambda: retry(attempt, when="can't lock file"))

    def require(self, *needs: privileges.Need) -> None:
        privileges.require(self.client, self.spec.token_id, needs)


def run_all(steps: list[Step]) -> list[str]:
    for step in steps:
        step.run()
    return [step.action for step in steps]


def retry(attempt: Callable[[], Result], when: str) -> Result:
    for _ in range(ATTEMPTS - 1):
        try:
            return attempt()
        except Refused as refusal:
            if when not in refusal.reason:
                raise
    return attempt()
