"""Which candidates were turned down before."""

from ..builds.recipe import source_key
from ..models.store import sources_key
from ..servers.state import state_of
from ..spec import ModelSource
from ..store.codec import fingerprint
from ..store.programs import binary
from .candidate import Wanted

ROLLED_BACK = "It was rolled back."


def attempt_key(wanted: Wanted, commit: str | None) -> str:
    """Return what a rejection holds for: this commit, facts, settings and files.

    No commit means any commit of the source.
    """
    files = [wanted.settings.model, wanted.settings.draft]
    if wanted.settings.mmproj:  # only then, so that other servers' stored keys still hold
        files.append(wanted.settings.sources("mmproj"))
    if wanted.settings.adapter:
        files.append(wanted.settings.adapter)
    return _key(wanted, commit, files)


def rollback_key(wanted: Wanted, commit: str | None) -> str:
    """Return what a rollback holds for. It leaves out the projector, as older agents' keys do."""
    return _key(wanted, commit, [wanted.settings.model, wanted.settings.draft])


def was_turned_down(wanted: Wanted, commit: str | None) -> bool:
    """Whether it was rejected or rolled back, and so is not for a timer to try."""
    state = wanted.host.state
    if commit in state.servers[wanted.name].declined:
        return True
    keys = (attempt_key(wanted, commit), rollback_key(wanted, commit))
    causes = {state.rejected[key] for key in keys if key in state.rejected}
    if causes == {ROLLED_BACK} and _is_all_that_is_left(wanted, commit):
        return False
    return bool(causes)


def _is_all_that_is_left(wanted: Wanted, commit: str | None) -> bool:
    """Whether the server is down, and the build of that commit which was preferred has gone."""
    incumbent = wanted.incumbent
    if incumbent is None or incumbent.build.commit != commit:
        return False
    is_gone = not binary(wanted.host.layout, incumbent.build).exists()
    return is_gone and not state_of(wanted.host, wanted.name).runs


def _key(wanted: Wanted, commit: str | None, files: list[tuple[ModelSource, ...]]) -> str:
    models = [sources_key(wanted.host, sources) for sources in files]
    build = wanted.recipe.build_id(commit or source_key(wanted.engine))
    return fingerprint(wanted.name, build, wanted.settings, models)
