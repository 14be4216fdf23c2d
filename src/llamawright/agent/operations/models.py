"""Getting each server's model, draft and projector."""

from ..generations.candidate import from_host_file
from ..host import Host
from ..models.store import UploadNeeded, title_of
from ..spec import ModelSource
from . import fit
from .changes import GetModels
from .operation import Planned


def pending(host: Host, asked: GetModels) -> list[Planned]:
    planned = []
    for wanted in from_host_file(host):
        planned += [Planned(f"get {title_of(source)}") for source in wanted.models_to_get()]
    return list(dict.fromkeys(planned))


def apply(host: Host, asked: GetModels) -> ModelSource | None:
    try:
        for wanted in from_host_file(host, hub_token=asked.hub_token):
            if not asked.force:
                fit.require_architecture(wanted)
            wanted.models(wanted.finished_build())
    except UploadNeeded as needed:
        return needed.source
    return None
