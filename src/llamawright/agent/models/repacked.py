"""Keeping a model as ik_llama.cpp repacks it, so that no load has to repack it again.

Repacking takes seconds for each GiB, and needs private memory. A copy can be mapped instead.
"""

import shutil
import time
from pathlib import Path

from ..errors import Failure
from ..hardware.isa import features_of, names
from ..host import Host
from ..store.codec import fingerprint
from ..store.state import Build, Model
from ..system.files import ROOM_FOR_A_REBUILD, new_folder, size_of, size_text
from .quantising import COPIES_WHILE_QUANTISING, repack
from .reference import stem_of

SUFFIX = "-repacked.gguf"


def can_be_had(host: Host, model: Model) -> bool:
    """Whether a copy is there, or the disk has room for one that has not failed before."""
    path = _path_of(host, model)
    if path.exists():
        return True
    needed = COPIES_WHILE_QUANTISING * model.size + ROOM_FOR_A_REBUILD
    has_room = host.layout.models.is_dir() and needed < shutil.disk_usage(host.layout.models).free
    return has_room and path.parent.name not in host.state.not_repacked


def copy_of(host: Host, build: Build, model: Model) -> Model | None:
    """Return the copy, making it if need be. The engine cannot repack every kind of model."""
    path = _path_of(host, model)
    if not path.exists():
        try:
            with new_folder(path.parent) as staging:
                repack(host, build, model, staging / path.name)
        except Failure as failure:
            host.reporter.note(f"{model.name} is loaded with no repacked copy: {failure.cause}")
            host.state.not_repacked.append(path.parent.name)
            host.save()
            return None
        size = size_text(size_of(path))
        host.reporter.note(f"saved a repacked copy of {model.name} ({size}), which loads sooner")
    return Model(str(path), model.origin, size_of(path), path.parent.name, time.time())


def folders(host: Host) -> list[Path]:
    return [path.parent for path in host.layout.models.glob(f"*/*{SUFFIX}")]


def _path_of(host: Host, model: Model) -> Path:
    """Some types are repacked only on a CPU that has the kernels for the result."""
    identity = fingerprint(model.identity, SUFFIX, names(features_of(host.facts.cpu)))
    return host.layout.model(identity) / f"{stem_of(model.name)}{SUFFIX}"
