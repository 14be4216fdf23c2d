"""Running a playbook. Every step looks before it acts, so running it again is how it resumes."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest

from llamawright.agent.errors import Failure
from llamawright.config.playbook import Entry, load_playbook
from llamawright.remote.runner import ConnectionLost
from llamawright.steps import detect, serving, units, vm
from llamawright.steps.session import Session

# Each returns what it changed or, in a dry run, would change.
STEPS: dict[str, Callable[[Session], list[str]]] = {
    "vm": vm.vm,
    "guest": vm.guest,
    "detect": detect.detect,
    "toolchain": serving.toolchain,
    "fit": serving.fit,
    "build": serving.build,
    "models": serving.models,
    "units": units.units,
    "notifications": serving.notifications,
    "serve": serving.serve,
    "smoke": serving.smoke,
    "rebuild": serving.rebuild,
}
PROXMOX_ONLY = ("vm", "guest")
FOLLOW_THE_CPU = ("detect", "fit", "build", "units", "serve", "smoke")


@dataclass(frozen=True)
class StepResult:
    step: str
    changes: list[str]


def run_playbook(session: Session, name: str) -> list[StepResult]:
    results = []
    entries = load_playbook(name, STEPS).steps
    for entry, following in zip_longest(entries, entries[1:]):
        if entry.step in PROXMOX_ONLY and not session.host.proxmox:
            continue
        session.next_step = following.step if following else None
        title = entry.step or entry.name
        session.watcher.begin(title)
        try:
            changes = _run_entry(session, entry)
        except Failure as failure:
            can_go_on = session.is_connected and not isinstance(failure, ConnectionLost)
            if session.applies_the_file and can_go_on and not session.dry:
                serving.change_keys_all_the_same(session, failure)
            raise
        session.watcher.end(title, changes, session.dry)
        results.append(StepResult(title, changes))
    return results


def _run_entry(session: Session, entry: Entry) -> list[str]:
    if session.awaits_vm:
        is_container = session.host.proxmox and session.host.proxmox.is_container
        return ["run once the container is ready" if is_container else "run once the VM is up"]
    if session.awaits_cpu and entry.step in FOLLOW_THE_CPU:
        return ["run once the guest has its new CPUs"]
    if entry.step:
        return STEPS[entry.step](session)
    return _run_command(session, entry)


def _run_command(session: Session, entry: Entry) -> list[str]:
    assert entry.run is not None
    changes = [f"run `{entry.run.strip()}`"]
    if session.dry:  # not even `unless` is run: only its author knows that it changes nothing
        return changes
    if entry.unless:
        status = session.shell.run(entry.unless, as_root=entry.sudo, on_line=lambda line: None)
        if status == 0:
            return []
    status = session.shell.run(entry.run, as_root=entry.sudo, on_line=session.watcher.note)
    if status != 0:
        cause = f"The step `{entry.name}` ended with status {status}."
        raise Failure(cause, "Correct it in the playbook.")
    return changes
