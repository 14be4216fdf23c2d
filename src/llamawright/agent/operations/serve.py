"""Making each server run what the host file says, by way of the gate."""

from dataclasses import fields

from ..errors import Failure
from ..generations import serving
from ..generations.candidate import Wanted, from_host_file
from ..generations.promote import advance
from ..generations.runs import Ledger
from ..generations.switch import departed, retire_departed
from ..history import Run
from ..host import Host
from ..request import Served
from ..state import Generation


def pending(host: Host) -> list[str]:
    changes = []
    for wanted in from_host_file(host):
        incumbent = host.state.incumbent(wanted.name)
        if not incumbent or not wanted.is_serving():
            changes.append(
                f"try a new generation of `{wanted.name}`, and serve it if it passes{_cost(wanted, incumbent)}"
            )
        elif not serving.is_available(host, wanted.name):
            changes.append(f"start `{wanted.name}`")
        elif (incumbent.engine, incumbent.settings, incumbent.tuning) != (
            wanted.engine,
            wanted.settings,
            wanted.tuning,
        ):
            changes.append(f"record the settings of `{wanted.name}`")
    return changes + [f"remove the server `{name}`" for name in departed(host)]


def apply(host: Host) -> Run:
    ledger = Ledger(host, "provision", ["the host file was applied"])
    for wanted in from_host_file(host):
        with ledger.entry(wanted.name) as outcome:
            commit = wanted.settled_commit()
            if commit is None:
                raise Failure("Nothing has been built yet.", "Put `build` before `serve` in the playbook.")
            if served := host.arguments.restore.get(wanted.name):
                _hold_to(served, wanted, commit)
            advance(wanted, commit, outcome)
    if ledger.went_well:
        retire_departed(host)
    return ledger.close()


def _hold_to(served: Served, wanted: Wanted, commit: str) -> None:
    fix = "To serve it all the same, leave out --restore."
    if (wanted.recipe.engine.name, commit) != (served.engine, served.commit):
        raise Failure(f"`{wanted.name}` had {served.engine} {served.commit[:9]}, and would have {commit[:9]}.", fix)
    model = wanted.models(wanted.finished_build())["model"]
    if served.model_sha256 and model.sha256 != served.model_sha256:
        raise Failure(f"{model.name} no longer has the checksum that it had, {served.model_sha256[0]}.", fix)
    if served.key:
        serving.ensure_key(wanted.host, wanted.name, served.key)


def _cost(wanted: Wanted, incumbent: Generation | None) -> str:
    if incumbent is None:
        return ""
    changed = []
    for old, new in ((incumbent.engine, wanted.engine), (incumbent.settings, wanted.settings)):
        for name, before, after in (
            (each.name, getattr(old, each.name), getattr(new, each.name)) for each in fields(old)
        ):
            if before != after:  # lists and blocks are only named: they are long, and may hold a secret
                plain = all(isinstance(value, int | float | str | None) for value in (before, after))
                values = " -> ".join("unset" if value is None else str(value) for value in (before, after))
                changed.append(f"{name} {values}" if plain else name)
    return f" (restarts the server{': ' if changed else ''}{', '.join(changed)})"
