"""Which candidates were turned down before."""

from ..builds.recipe import source_key
from ..codec import fingerprint
from ..models.store import sources_key
from .candidate import Wanted


def attempt_key(wanted: Wanted, commit: str | None) -> str:
    """Return what a rejection holds for: this commit, facts, settings and files.

    No commit means any commit of the source.
    """
    settings = wanted.settings
    files = [settings.model, settings.draft]
    if settings.mmproj:  # only then, so that other servers' stored keys still hold
        files.append(settings.sources("mmproj"))
    models = [sources_key(wanted.host, sources) for sources in files]
    build = wanted.recipe.build_id(commit or source_key(wanted.engine))
    return fingerprint(wanted.name, build, settings, models)


def was_turned_down(wanted: Wanted, commit: str | None) -> bool:
    """Whether it was rejected or rolled back, and so is not for a timer to try."""
    state = wanted.host.state
    if commit in state.servers[wanted.name].declined:
        return True
    return attempt_key(wanted, commit) in state.rejected
