"""Why a rebuild is due, in words. Looking is cheap: no network, no lock and no change."""

import time
from dataclasses import dataclass, replace
from datetime import date

from ..builds.recipe import settings_key, software_changes
from ..candidates.candidate import Wanted
from ..candidates.overlay import tuning_of, untuned
from ..candidates.rejections import was_turned_down
from ..errors import Failure
from ..hardware.isa import features_of, names
from ..host import Host
from ..models.store import find_model
from ..state import Generation, Server
from .calendar import next_after

MOVE_THE_COMMIT = ("schedule", "model")


@dataclass(frozen=True)
class Due:
    wanted: Wanted
    reasons: dict[str, str]  # by trigger

    @property
    def moves_commit(self) -> bool:
        return any(trigger in self.reasons for trigger in MOVE_THE_COMMIT)


def due_rebuilds(host: Host) -> list[Due]:
    found = []
    for name, incumbent in host.state.incumbents().items():
        server = host.state.servers[name]
        # The server's own settings change only when a person asks, so that no timer undoes a rollback.
        wanted = Wanted.tuned(host, name, untuned(incumbent), tuning_of(incumbent))
        if "settings" in host.spec.rebuild.ignore or settings_key(wanted.engine) in server.declined:
            wanted = replace(wanted, engine=incumbent.engine)
        reasons = _reasons(wanted, server, incumbent)
        due = Due(wanted, {kind: text for kind, text in reasons.items() if kind not in host.spec.rebuild.ignore})
        if due.reasons and (due.moves_commit or not _was_rejected(wanted)):
            found.append(due)
    return found


def reasons_for(due: list[Due]) -> list[str]:
    return list(dict.fromkeys(reason for each in due for reason in each.reasons.values()))


def _reasons(wanted: Wanted, server: Server, incumbent: Generation) -> dict[str, str]:
    host, build = wanted.host, incumbent.build
    reasons = {
        kind: f"{kind} {old or 'none'} -> {new or 'none'}"
        for kind, (old, new) in software_changes(build.software, wanted.recipe.software).items()
    }
    features = names(features_of(host.facts.cpu))
    changes = [f"+{name}" for name in features if name not in build.cpu_features]
    changes += [f"-{name}" for name in build.cpu_features if name not in features]
    if changes:
        reasons["cpu"] = f"CPU features {' '.join(changes)}"
    if settings_key(wanted.engine) != settings_key(incumbent.engine):
        reasons["settings"] = "the host file's build settings changed"
    models = [find_model(host, sources) for sources in wanted.model_sources]
    if any(model is None or model.acquired_at > server.refreshed_at for model in models):
        reasons["model"] = "a model is newer than the build"
    schedule = host.spec.rebuild.schedule
    if (due_at := next_after(schedule, server.refreshed_at)) and due_at <= time.time():
        reasons["schedule"] = f"the schedule ({schedule}): last refreshed on {date.fromtimestamp(server.refreshed_at)}"
    return reasons


def _was_rejected(wanted: Wanted) -> bool:
    try:
        return was_turned_down(wanted, wanted.settled_commit())
    except Failure:
        return False  # the run itself will report it
