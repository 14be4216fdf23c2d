"""Getting each server's model and draft."""

from ..candidates.candidate import from_host_file
from ..host import Host
from ..models.store import UploadNeeded, title_of
from ..spec import ModelSource
from . import fit


def pending(host: Host) -> list[str]:
    sources = [source for wanted in from_host_file(host) for source in wanted.models_to_get()]
    return list(dict.fromkeys(f"get {title_of(source)}" for source in sources))


def apply(host: Host) -> ModelSource | None:
    """Returns a source that the controller must upload before it asks again."""
    try:
        for wanted in from_host_file(host, hub_token=host.arguments.hf_token):
            if not host.arguments.force:
                fit.require_architecture(wanted)
            wanted.models(wanted.finished_build())
    except UploadNeeded as needed:
        return needed.source
    return None
