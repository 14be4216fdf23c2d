"""Why a rebuild is due. Looking is cheap: no network, no lock and no change."""

import time
from dataclasses import dataclass, replace
from datetime import date
from itertools import pairwise

from ..builds.recipe import settings_key, software_changes
from ..errors import Failure
from ..generations.candidate import Wanted
from ..generations.overlay import NAME, tuning_of, untuned
from ..generations.rejections import was_turned_down
from ..hardware.container import is_lxc
from ..hardware.isa import features_of, names
from ..host import Host
from ..models.store import find_model
from ..servers.state import (
    ServerState,
    state_of,
)
from ..store.programs import binary, features_lost
from ..store.state import Build, Generation, Model
from ..system import clock
from .calendar import next_after

MOVE_THE_COMMIT = ("schedule", "model")
CHANGES_OF_THE_MACHINE = ("cpu", "kernel", "libc", "compiler", "driver", "toolkit", "missing")
AWAITS_ITS_OWN = "this machine's own build is to replace the prebuilt archive"
FIRST_DAY = 86400


@dataclass(frozen=True)
class Due:
    wanted: Wanted
    reasons: dict[str, str]  # in words, by trigger

    @property
    def moves_commit(self) -> bool:
        return any(trigger in self.reasons for trigger in MOVE_THE_COMMIT)

    @property
    def is_left_by_provision(self) -> bool:
        """Whether it is the compile that provision put off. One that drags on is like any other."""
        state = self.wanted.host.state
        if "prebuilt" not in self.reasons or (state.last_run and state.last_run.setbacks > 1):
            return False
        return 0 <= time.time() - state.incumbents()[self.wanted.name].build.built_at < FIRST_DAY

    @property
    def is_urgent(self) -> bool:
        """Whether the owner has just asked, or a change of the machine has stopped the server."""
        if self.is_left_by_provision:
            return True
        if not set(self.reasons) & set(CHANGES_OF_THE_MACHINE):
            return False
        host = self.wanted.host
        name = self.wanted.name
        if features_lost(host.state.incumbents()[name].build) or "missing" in self.reasons:
            return True
        return state_of(host, name) not in (ServerState.RUNNING, ServerState.UNLOADED)


def due_rebuilds(host: Host, only: str | None = None) -> list[Due]:
    ignored = host.spec.rebuild.ignore
    rebuilds = []
    for name, incumbent in host.state.incumbents().items():
        if only not in (None, name):
            continue
        wanted = wanted_unattended(host, name, incumbent)
        fired = _reasons(wanted, incumbent)
        due = Due(
            wanted, {trigger: why for trigger, why in fired.items() if trigger not in ignored}
        )
        if due.reasons and (due.moves_commit or not _was_rejected(wanted)):
            rebuilds.append(due)
    return rebuilds


def awaits_own_build(host: Host, name: str) -> bool:
    incumbent = host.state.incumbents()[name]
    if not incumbent.build.archive:
        return False
    return not _was_rejected(wanted_unattended(host, name, incumbent))


def left_by_provision(host: Host) -> list[Due]:
    """List the compiles that should be under way now. With no archive, looking costs nothing."""
    if not any(each.build.archive for each in host.state.incumbents().values()):
        return []
    rebuilds = [due for due in due_rebuilds(host) if due.is_left_by_provision]
    return [due for due in rebuilds if state_of(host, due.wanted.name).is_available]


def reasons_for(rebuilds: list[Due]) -> list[str]:
    reasons = [reason for due in rebuilds for reason in due.reasons.values()]
    return list(dict.fromkeys(reasons))


def wanted_unattended(host: Host, name: str, incumbent: Generation) -> Wanted:
    """Keep what the server has proved. Only the machine moves its engine's settings unasked."""
    wanted = Wanted.tuned(host, name, untuned(incumbent), tuning_of(incumbent))
    was_rolled_back = settings_key(wanted.engine) in host.state.servers[name].declined
    may_follow = not was_rolled_back and "settings" not in host.spec.rebuild.ignore
    if may_follow and _follows_the_machine(wanted, incumbent):
        return wanted
    return replace(wanted, engine=incumbent.engine)


def _follows_the_machine(wanted: Wanted, incumbent: Generation) -> bool:
    """Whether its engine differs only by a card that came or went, or a tuning that lapsed."""
    tuned, still_tuned = incumbent.tuning, wanted.tuning
    if tuned and still_tuned and NAME in tuned.values.keys() - still_tuned.values.keys():
        return True
    engine = wanted.engine
    if wanted.host.spec.engine_of(wanted.name).backend == "auto":
        engine = replace(engine, backend=incumbent.engine.backend)
    return settings_key(engine) == settings_key(incumbent.engine)


def _reasons(wanted: Wanted, incumbent: Generation) -> dict[str, str]:
    host = wanted.host
    refreshed_at = clock.believable(host.state.servers[wanted.name].refreshed_at)
    reasons = {"prebuilt": AWAITS_ITS_OWN} if awaits_own_build(host, wanted.name) else {}
    upgraded = software_changes(incumbent.build.software, wanted.recipe.software)
    for trigger, (old, new) in upgraded.items():
        reasons[trigger] = f"{trigger} {old or 'none'} -> {new or 'none'}"
    if features := _changed_features(host, incumbent.build):
        reasons["cpu"] = f"CPU features {' '.join(features)}"
    elif cores := _changed_cores(host, incumbent):
        reasons["cpu"] = f"usable cores {cores}"
    if not binary(host.layout, incumbent.build).exists():
        reasons["missing"] = "the build's program is gone"
    if settings_key(wanted.engine) != settings_key(incumbent.engine):
        reasons["settings"] = "the machine now calls for another engine or backend"
    models = [find_model(host, sources) for sources in wanted.model_sources]
    if any(_is_newer(model, refreshed_at) for model in models):
        reasons["model"] = "a model is newer than the build"
    schedule = host.spec.rebuild.schedule
    due_at = next_after(schedule, refreshed_at)
    if due_at and due_at <= time.time():
        day = date.fromtimestamp(host.state.servers[wanted.name].refreshed_at)
        reasons["schedule"] = f"the schedule ({schedule}): last refreshed on {day}"
    return reasons


def _is_newer(model: Model | None, refreshed_at: float) -> bool:
    return model is None or clock.believable(model.acquired_at) > refreshed_at


def _changed_features(host: Host, build: Build) -> list[str]:
    now = names(features_of(host.facts.cpu))
    gained = [f"+{name}" for name in now if name not in build.cpu_features]
    lost = [f"-{name}" for name in build.cpu_features if name not in now]
    return gained + lost


def _changed_cores(host: Host, incumbent: Generation) -> str | None:
    """A container's cores can be changed on its node while it runs, and its threads must follow."""
    settings = incumbent.settings
    arguments = incumbent.arguments
    if not is_lxc() or settings.threads or {"-t", "--threads"} & set(settings.args):
        return None
    before = dict(pairwise(arguments)).get("--threads")
    now = str(host.facts.cores.physical)
    return f"{before} -> {now}" if before not in (None, now) else None


def _was_rejected(wanted: Wanted) -> bool:
    try:
        return was_turned_down(wanted, wanted.settled_commit())
    except Failure:
        return False  # the run itself will report it
