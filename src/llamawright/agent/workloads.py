"""The requests that the host file names for a server, as the host has them."""

import json
from collections.abc import Mapping
from dataclasses import replace

from . import codec
from .host import Host
from .measure.profiles import PROFILES, profile
from .measure.work import Work
from .stored import MISSHAPEN
from .system.files import read_text, remove, replace_file


def work_of(host: Host, server: str) -> Work | None:
    """Return None if the server has no workload, or its file has not been sent yet."""
    settings = host.spec.servers.get(server)
    if settings is None or settings.workload is None:
        return None
    requests = settings.workload.requests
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


def _stored(host: Host) -> dict[str, Work]:
    try:
        return codec.decode(dict[str, Work], json.loads(read_text(host.layout.workloads)))
    except MISSHAPEN:
        return {}
