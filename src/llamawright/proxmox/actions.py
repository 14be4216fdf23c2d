"""Changes as steps that can be listed before they are run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from llamawright.agent.progress import Reporter
from llamawright.config.proxmox import ProxmoxSpec
from llamawright.proxmox import privileges, tasks
from llamawright.proxmox.client import Client, Parameters
from llamawright.proxmox.kinds import Kind, kind_of
from llamawright.proxmox.refusals import Reason, Refused

ATTEMPTS = 5
Result = TypeVar("Result")


@dataclass(frozen=True)
class Step:
    """A change: the words that list it, and the call that makes it."""

    action: str
    run: Callable[[], object]


@dataclass(frozen=True)
class Cluster:
    """The cluster as one host file deals with it."""

    name: str
    spec: ProxmoxSpec
    client: Client
    reporter: Reporter

    @property
    def kind(self) -> Kind:
        return kind_of(self.spec)

    def task(
        self, action: str, method: str, path: str, parameters: Parameters | None = None
    ) -> Step:
        """A step that starts a task on a node and waits for it, trying again if the VM is busy."""

        def attempt() -> None:
            upid = self.client.begin(method, path, parameters)
            tasks.finish(self.client, upid, action, self.reporter)

        return Step(action, lambda: retry(attempt, when=Reason.VM_BUSY))

    def require(self, *needs: privileges.Need) -> None:
        """Fail unless the token holds all these privileges."""
        privileges.require(self.client, self.spec.token_id, needs)


def do_nothing() -> None:
    pass


def run_all(steps: list[Step]) -> list[str]:
    """Run the steps in order, and return what they did."""
    for step in steps:
        step.run()
    return [step.action for step in steps]


def retry(attempt: Callable[[], Result], when: Reason) -> Result:
    """Call `attempt`, and again while Proxmox refuses for that reason, up to ATTEMPTS times."""
    for _ in range(ATTEMPTS - 1):
        try:
            return attempt()
        except Refused as refusal:
            if not refusal.because(when):
                raise
    return attempt()
