"""Which candidates were turned down before."""

from ..builds.recipe import source_key
from ..codec import fingerprint
from ..models.store import sources_key
from .candidate import Wanted


def attempt_key(wanted: Wanted, commit: str | None) -> str:
    """A rejection holds for this commit, on these facts, with these settings. No commit means any."""
    models = [sources_key(wanted.host, sources) for sources in (wanted.settings.model, wanted.settings.draft)]
    if projector := wanted.settings.sources("mmproj"):  # only then, so that other servers' keys still hold
        models.append(sources_key(wanted.host, projector))
    build = wanted.recipe.build_id(commit or source_key(wanted.engine))
    return fingerprint(wanted.name, build, wanted.settings, models)


def was_turned_down(wanted: Wanted, commit: str | None) -> bool:
    """Whether it was rejected or rolled back, and so is not for a timer to try."""
    state = wanted.host.state
    return commit in state.servers[wanted.name].declined or attempt_key(wanted, commit) in state.rejected
