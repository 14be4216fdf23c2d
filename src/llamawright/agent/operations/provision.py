"""Making each server run what the host file says: the gate, the switch and a measurement."""

import re
import time
from contextlib import suppress
from dataclasses import replace

from ..errors import Failure, Unfit
from ..gate.policy import Purpose
from ..generations import garbage
from ..generations.candidate import Wanted, from_host_file
from ..generations.overlay import tuning_of
from ..generations.promote import advance
from ..generations.runs import Recorder, record_removal
from ..host import Host
from ..notify import metrics
from ..servers import access, serving, switch, takeover, workloads
from ..servers.access import ensure_key, known_as
from ..servers.state import (
    is_stopped,
    load_failure,
    state_of,
)
from ..servers.switch import departed, retire
from ..spec.request import Served
from ..store import applied
from ..store.codec import fields_of
from ..store.history import Outcome, Run
from ..system.load import Bystanders
from . import door
from .changes import Serve, Smoke, StoreSettings
from .operation import Planned

ONE_WORD = re.compile(r"[\w.+-]{1,40}")
SECONDS_OF_QUIET = 1


def pending_serve(host: Host, asked: Serve) -> list[Planned]:
    planned = door.pending(host, asked.door)
    for wanted in from_host_file(host, asked.restore):
        if is_stopped(host, wanted.known_as):
            host.reporter.note(f"`{wanted.known_as}` is left as it is, since it is stopped")
        elif needed := _what_it_needs(wanted):
            planned.append(Planned(needed))
    for name in _to_remove(host, asked):
        planned.append(
            Planned(f"remove the server `{name}`; its models stay until you run `llamawright gc`")
        )
    return planned


def apply_serve(host: Host, asked: Serve) -> Run:
    host.consent = asked.consent
    key_changes = door.open_if_wanted(host, asked.door)
    garbage.spare_what_is_asked_for(host)
    for name, key in asked.keys.items():
        access.ensure_key(host, name, key)  # a running server's is changed afterwards
    everyone = from_host_file(host, asked.restore)
    reasons = ["the host file was applied", *key_changes]
    changed = {wanted.name: _changed_settings(wanted) for wanted in everyone}
    reasons += [change for changes in changed.values() for change in changes]
    recorder = Recorder(host, "provision", list(dict.fromkeys(reasons)))
    for wanted in everyone:
        with recorder.attempt(wanted.name) as outcome:
            outcome.reasons = changed[wanted.name]
            if is_stopped(host, wanted.known_as):
                outcome.cause = "it is stopped"
                continue
            commit = wanted.settled_commit()
            if commit is None:
                fix = "Put `build` before `serve` in the playbook."
                raise Failure("Nothing has been built yet.", fix)
            if wanted.restoring:
                _hold_to(wanted.restoring, wanted, commit)
            _advance(recorder, wanted, commit, outcome, asked.take_over)
    if recorder.went_well:
        for name in _to_remove(host, asked):
            has_served = host.state.incumbent(name)  # and is not what a rename has left behind
            retire(host, [name])
            if has_served:
                record_removal(host, name)
    run = recorder.close()
    takeover.from_ollama(host, lambda: door.open_if_wanted(host, asked.door), asked.take_over)
    door.settle(host)
    return run


def pending_settings(host: Host, asked: StoreSettings) -> list[Planned]:
    planned = []
    if host.state.asked or not applied.are_in_force(host.layout, host.setup):
        planned.append(Planned("store the settings on the host"))
    if asked.workloads is not None and not workloads.are_stored(host, asked.workloads):
        planned.append(Planned("store the workloads' requests on the host"))
    return planned


def apply_settings(host: Host, asked: StoreSettings) -> None:
    if asked.workloads is not None:
        workloads.store(host, asked.workloads)
    applied.put_in_force(host.layout, host.setup)
    for server in host.state.servers.values():
        server.backoff.until = 0  # the new settings may give its search another window or source
    host.state.asked = {}
    host.save()


def _advance(
    recorder: Recorder, wanted: Wanted, commit: str, outcome: Outcome, take_over: bool
) -> None:
    """A prebuilt archive that fails its first trial gives way to the compile."""
    host = wanted.host
    build = wanted.existing_build(commit)
    is_untried = build and build.archive and not host.state.incumbent(wanted.known_as)
    try:
        advance(wanted, commit, Purpose.OWNERS_CHANGE, outcome, take_over)
    except Unfit as unfit:
        if not is_untried:
            raise
        host.reporter.warn(
            f"The prebuilt archive failed, so the compile comes first. {unfit.cause}"
        )
        own = replace(wanted, needs_own_build=True)
        advance(own, commit, Purpose.OWNERS_CHANGE, recorder.next_attempt(unfit), take_over)


def _to_remove(host: Host, asked: Serve) -> list[str]:
    """What a rename has left behind serves nothing, and so needs no consent."""
    return [name for name in departed(host) if asked.may_remove or not host.state.incumbent(name)]


def _what_it_needs(wanted: Wanted) -> str | None:
    incumbent = wanted.incumbent
    trial = f"test a new version of `{wanted.name}`, and serve it if it passes"
    if wanted.known_as != wanted.name:
        renaming = (
            f"rename `{wanted.known_as}` to `{wanted.name}`, keeping its key and earlier versions"
        )
        return f"{renaming} (restarts the server)"
    if incumbent is None:
        return trial
    if not wanted.is_serving():
        changed = ", ".join(_changed_settings(wanted)) or "its files or the machine changed"
        return f"{trial} (restarts the server: {changed})"
    if not state_of(wanted.host, wanted.name).is_available or load_failure(
        wanted.host, wanted.name
    ):
        return f"start `{wanted.name}`"
    recorded = (incumbent.engine, incumbent.settings, tuning_of(incumbent))
    if recorded != (wanted.engine, wanted.settings, wanted.tuning):
        return f"record the settings of `{wanted.name}`"
    return None


def _hold_to(served: Served, wanted: Wanted, commit: str) -> None:
    """Fail unless the server would be what it was before it was lost, and give it its key."""
    fix = "To serve it all the same, leave out --restore."
    if (wanted.recipe.engine.name, commit) != (served.engine, served.commit):
        had = f"{served.engine} {served.commit[:9]}"
        raise Failure(f"`{wanted.name}` had {had}, and would have {commit[:9]}.", fix)
    model = wanted.models(wanted.finished_build())["model"]
    if served.model_sha256 and model.sha256 != served.model_sha256:
        had = served.model_sha256[0]
        raise Failure(f"{model.name} no longer has the checksum that it had, {had}.", fix)
    if served.key:
        ensure_key(wanted.host, wanted.name, served.key)


def _changed_settings(wanted: Wanted) -> list[str]:
    incumbent = wanted.incumbent
    if incumbent is None:
        return []
    changed = []
    if not wanted.models_to_get() and wanted.must_be_repacked(incumbent, wanted.models(None)):
        changed.append("its model is to be repacked")
    for old, new in ((incumbent.engine, wanted.engine), (incumbent.settings, wanted.settings)):
        for name, before in fields_of(old).items():
            after = getattr(new, name)
            if before != after:
                changed.append(_describe_change(name, before, after))
    return changed


def _describe_change(name: str, before: object, after: object) -> str:
    """Name the setting, with its values unless they are long enough to hold a secret."""
    values = ["unset" if value is None else str(value) for value in (before, after)]
    if all(ONE_WORD.fullmatch(value) for value in values):
        return f"{name} {' -> '.join(values)}"
    return name


def pending_smoke(host: Host, asked: Smoke) -> list[Planned]:
    return [Planned(f"measure `{name}`") for name in _unmeasured(host)]


def apply_smoke(host: Host, asked: Smoke) -> None:
    for name in _unmeasured(host):
        generation = host.state.incumbent(name)
        if generation is None:
            fix = "Put `serve` before `smoke` in the playbook."
            raise Failure(f"`{name}` is not serving yet.", fix)
        switch.measure(host, name, generation, serving.public_client_of(generation))
        host.save()
        metrics.publish(host)


def can_measure_again(host: Host) -> bool:
    """Whether any speed is in doubt, and the machine is quiet now."""
    if not _in_doubt(host):
        return False
    bystanders = Bystanders()
    time.sleep(SECONDS_OF_QUIET)
    return not bystanders.disturbed()


def measure_again(host: Host) -> None:
    for name in _in_doubt(host):
        generation = host.state.incumbents()[name]
        with suppress(Failure):  # a server that fails is the watch's business
            switch.measure_unless_in_use(host, name, generation, serving.client_of(generation))
    host.save()
    metrics.publish(host)


def _in_doubt(host: Host) -> list[str]:
    return [
        name
        for name, generation in host.state.incumbents().items()
        if (generation.speeds_busy or not generation.speeds) and state_of(host, name).runs
    ]


def _unmeasured(host: Host) -> list[str]:
    measured = {name for name, incumbent in host.state.incumbents().items() if incumbent.speeds}
    return [
        name
        for name, settings in host.spec.servers.items()
        if name not in measured and not is_stopped(host, known_as(host, name, settings))
    ]
