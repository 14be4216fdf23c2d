"""Making each server run what the host file says, by way of the gate."""

import re
from collections.abc import Iterator

from ..candidates.candidate import Wanted, from_host_file
from ..candidates.overlay import tuning_of
from ..codec import fields_of
from ..errors import Failure
from ..generations.promote import advance
from ..generations.runs import Recorder
from ..history import Run
from ..host import Host
from ..request import Served
from ..servers import serving
from ..servers.keys import ensure_key
from ..servers.switch import departed, retire_departed


def pending(host: Host) -> list[str]:
    changes = []
    for wanted in from_host_file(host, host.arguments.restore):
        incumbent = host.state.incumbent(wanted.name)
        if not incumbent or not wanted.is_serving():
            cost = _cost(wanted) if incumbent else ""
            changes.append(
                f"try a new generation of `{wanted.name}`, and serve it if it passes{cost}"
            )
        elif not serving.is_available(host, wanted.name):
            changes.append(f"start `{wanted.name}`")
        elif (incumbent.engine, incumbent.settings, tuning_of(incumbent)) != (
            wanted.engine,
            wanted.settings,
            wanted.tuning,
        ):
            changes.append(f"record the settings of `{wanted.name}`")
    return changes + [f"remove the server `{name}`" for name in departed(host)]


def apply(host: Host) -> Run:
    changed = [
        each
        for wanted in from_host_file(host, host.arguments.restore)
        for each in _changed_settings(wanted)
    ]
    recorder = Recorder(host, "provision", ["the host file was applied", *dict.fromkeys(changed)])
    for wanted in from_host_file(host, host.arguments.restore):
        with recorder.attempt(wanted.name) as outcome:
            commit = wanted.settled_commit()
            if commit is None:
                raise Failure(
                    "Nothing has been built yet.", "Put `build` before `serve` in the playbook."
                )
            if served := host.arguments.restore.get(wanted.name):
                _hold_to(served, wanted, commit)
            advance(wanted, commit, outcome, host.arguments.take_over)
    if recorder.went_well:
        retire_departed(host)
    return recorder.close()


def _hold_to(served: Served, wanted: Wanted, commit: str) -> None:
    fix = "To serve it all the same, leave out --restore."
    if (wanted.recipe.engine.name, commit) != (served.engine, served.commit):
        raise Failure(
            f"`{wanted.name}` had {served.engine} {served.commit[:9]}, and would have {commit[:9]}.",
            fix,
        )
    model = wanted.models(wanted.finished_build())["model"]
    if served.model_sha256 and model.sha256 != served.model_sha256:
        raise Failure(
            f"{model.name} no longer has the checksum that it had, {served.model_sha256[0]}.", fix
        )
    if served.key:
        ensure_key(wanted.host, wanted.name, served.key)


def _cost(wanted: Wanted) -> str:
    changed = ", ".join(_changed_settings(wanted))
    return f" (restarts the server{': ' if changed else ''}{changed})"


def _changed_settings(wanted: Wanted) -> Iterator[str]:
    if not (incumbent := wanted.host.state.incumbent(wanted.name)):
        return
    for old, new in ((incumbent.engine, wanted.engine), (incumbent.settings, wanted.settings)):
        for name, before in fields_of(old).items():
            if before != (after := getattr(new, name)):
                # Anything longer than a word is only named, since it may hold a secret.
                plain = all(re.fullmatch(r"[\w.+-]{1,40}", str(value)) for value in (before, after))
                values = " -> ".join(
                    "unset" if value is None else str(value) for value in (before, after)
                )
                yield f"{name} {values}" if plain else name
