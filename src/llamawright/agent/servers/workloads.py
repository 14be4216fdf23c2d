"""The requests that the host file names for a server, as the host has them."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from ..door import process as door
from ..door import samples
from ..host import Host
from ..measure.profiles import PROFILES, profile
from ..measure.work import FEWEST_BATCHES, Question, Work
from ..spec import WorkloadSpec
from ..spec.door_spec import SAMPLED
from ..store import codec
from ..store.stored import MISSHAPEN
from ..system.files import read_text, remove, replace_file

FEWEST_SAMPLED = 24  # different requests
SAMPLE_STANDS_FOR = 90 * 86400  # since each new one means a new search


@dataclass(frozen=True)
class Sample:
    """The door's requests as they were at one time, so that a search has the same throughout."""

    work: Work
    taken_at: float


def work_of(host: Host, server: str) -> Work | None:
    """Return None if the server has no workload, or its requests have not come yet."""
    settings = host.spec.servers.get(server)
    if settings is None or settings.workload is None:
        return None
    requests = settings.workload.requests
    work: Work | None
    if requests == SAMPLED:
        sample = _samples(host).get(server)
        work = sample.work if sample else None
    else:
        work = profile(requests) if requests in PROFILES else _stored(host).get(requests)
    return replace(work, at_once=settings.workload.at_once) if work else None


def are_stored(host: Host, files: Mapping[str, Work]) -> bool:
    return read_text(host.layout.workloads) == (codec.dumps(files) if files else "")


def store(host: Host, files: Mapping[str, Work]) -> None:
    """Keep these, by their paths on the controller, and no others."""
    if files:
        replace_file(host.layout.workloads, codec.dumps(files), 0o600)
    else:
        remove(host.layout.workloads)


def awaits_samples(host: Host, server: str) -> bool:
    return server in _sampled(host) and server not in _samples(host)


def take_up_samples(host: Host) -> None:
    kept = _samples(host)
    for name, workload in _sampled(host).items():
        if name in kept and 0 <= time.time() - kept[name].taken_at < SAMPLE_STANDS_FOR:
            continue
        read = partial(samples.questions_for, host.layout, name)
        questions = door.in_its_own_folder(host, list[Question], read) or []
        if len(questions) >= max(FEWEST_SAMPLED, FEWEST_BATCHES * workload.at_once):
            kept[name] = Sample(Work("the door's requests", tuple(questions)), time.time())
            replace_file(host.layout.samples, codec.dumps(kept), 0o600)


def forget_other_samples(host: Host) -> None:
    """Delete the requests of each server whose host file no longer asks for them."""
    wanted = _sampled(host)
    door.in_its_own_folder(host, bool, lambda: samples.keep_only(host.layout, wanted))
    kept = {name: sample for name, sample in _samples(host).items() if name in wanted}
    if kept:
        replace_file(host.layout.samples, codec.dumps(kept), 0o600)
    else:
        remove(host.layout.samples)


def _sampled(host: Host) -> dict[str, WorkloadSpec]:
    workloads = {name: server.workload for name, server in host.spec.servers.items()}
    return {name: each for name, each in workloads.items() if each and each.requests == SAMPLED}


def _samples(host: Host) -> dict[str, Sample]:
    try:
        return codec.decode(dict[str, Sample], json.loads(read_text(host.layout.samples)))
    except MISSHAPEN:
        return {}


def _stored(host: Host) -> dict[str, Work]:
    try:
        return codec.decode(dict[str, Work], json.loads(read_text(host.layout.workloads)))
    except MISSHAPEN:
        return {}
