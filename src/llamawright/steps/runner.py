"""Running a playbook. Every step looks before it acts, so running it again is how it resumes."""

from dataclasses import dataclass

from llamawright.agent.errors import Failure
from llamawright.config.playbook import Entry, load_playbook
from llamawright.steps import STEPS
from llamawright.steps.session import Session

PROXMOX_ONLY = ("vm", "guest")
FOLLOW_THE_CPU = ("detect", "fit", "build", "serve", "smoke")


@dataclass(frozen=True)
class StepResult:
    step: str
    changes: list[str]


def run_playbook(session: Session, name: str) -> list[StepResult]:
    results = []
    for entry in load_playbook(name, STEPS).steps:
        title = entry.step or entry.name
        if entry.step in PROXMOX_ONLY and not session.host.proxmox:
            continue
        session.watcher.begin(title)
        if session.awaits_vm:
            changes = ["run once the VM is up"]
        elif session.awaits_cpu and entry.step in FOLLOW_THE_CPU:
            changes = ["run once the VM has its new CPU type"]
        else:
            changes = STEPS[entry.step](session) if entry.step else _command(session, entry)
        session.watcher.end(title, changes, session.dry)
        results.append(StepResult(title, changes))
    return results


def _command(session: Session, entry: Entry) -> list[str]:
    assert entry.run is not None
    # Not even `unless` is run in a dry run: only its author knows that it changes nothing.
    if not session.dry:
        if entry.unless and session.shell.run(entry.unless, entry.sudo, lambda line: None) == 0:
            return []
        if status := session.shell.run(entry.run, entry.sudo, session.watcher.note):
            raise Failure(f"The step `{entry.name}` ended with status {status}.", "Correct it in the playbook.")
    return [f"run `{entry.run.strip()}`"]
