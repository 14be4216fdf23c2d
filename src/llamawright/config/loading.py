"""Finding and reading host files."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from llamawright.agent.builds.pip import REQUIREMENT
from llamawright.agent.errors import BadInput
from llamawright.agent.models.reference import UPLOAD, kind_of
from llamawright.agent.spec import EngineSource, ModelSource, ServerSpec, WorkloadSpec
from llamawright.config import consistency, folders, layers
from llamawright.config.document import Document, nearest
from llamawright.config.host_file import NAME, HostFile
from llamawright.config.reader import read
from llamawright.config.scalars import controller_path
from llamawright.config.workload import NAMED_WORKLOADS

AnySource = TypeVar("AnySource", bound=EngineSource)

OPTION_OR_URL = re.compile(r"-|[^/]*:")


def host_files() -> dict[str, Path]:
    """The user's host files by name, without the shared ones."""
    files = folders.yaml_files(folders.hosts_folder())
    return {name: path for name, path in files.items() if not name.startswith(layers.SHARED_PREFIX)}


def hosts_in(group: str) -> list[str]:
    """The names of a group's hosts. A group with none is refused."""
    members = []
    known_groups = set()
    for name, path in sorted(host_files().items()):
        groups = layers.groups_of(Document(path))
        known_groups.update(groups)
        if group in groups:
            members.append(name)
    if members:
        return members
    if known_groups:
        fix = nearest(group, sorted(known_groups))
    else:
        fix = f"Add `groups: [{group}]` to their files."
    raise BadInput(f"No host is in the group `{group}`.", fix)


def known_hosts() -> dict[str, Path]:
    """The user's host files, and the demo that the package carries."""
    return {"demo": _demo_file()} | host_files()


def _demo_file() -> Path:
    return folders.shipped("hosts") / "demo.yaml"


def require_name(name: str) -> None:
    if not re.fullmatch(NAME, name):
        raise BadInput(f"`{name}` cannot be a host's name.", "Use letters, digits, dots, - and _.")


def load_host(name: str | None) -> HostFile:
    known = known_hosts()
    if not name:
        raise BadInput("Which host?", f"Add --host with one of: {', '.join(sorted(known))}.")
    require_name(name)
    if name not in known:
        cause = f"There is no {name}.yaml in {folders.hosts_folder()}."
        raise BadInput(cause, nearest(name, known))
    return parse_host(Document(known[name]))


def parse_host(document: Document) -> HostFile:
    """Read and check a host file, with the shared files under it. The demo inherits nothing."""
    if document.path.resolve() != _demo_file().resolve():
        layers.lay_over_shared(document)
    host = read(document, HostFile)
    host = _with_absolute_paths(host, document.path.parent)
    consistency.check(host, document)
    return replace(host, name=document.path.stem)


def _with_absolute_paths(host: HostFile, folder: Path) -> HostFile:
    """Make paths on the controller's disk absolute, so that the working directory never matters."""

    def absolute(path: str) -> str:
        return str(controller_path(path, folder))

    def in_model(model: ModelSource) -> ModelSource:
        kind = kind_of(model.source)
        if kind == "upload":
            path = model.source.removeprefix(UPLOAD)
            return replace(model, source=UPLOAD + absolute(path))
        if host.local and kind == "path" and model.source.endswith(".gguf"):
            return replace(model, source=absolute(model.source))
        return model

    def in_engine(engine: AnySource) -> AnySource:
        if host.local and engine.source and _is_path(engine.source):
            return replace(engine, source=absolute(engine.source))
        return engine

    def in_workload(workload: WorkloadSpec) -> WorkloadSpec:
        name = workload.requests.lower()
        requests = name if name in NAMED_WORKLOADS else absolute(workload.requests)
        return replace(workload, requests=requests)

    def in_server(server: ServerSpec) -> ServerSpec:
        server = server.with_sources(in_model)
        if server.workload:
            server = replace(server, workload=in_workload(server.workload))
        return replace(server, engine=in_engine(server.engine)) if server.engine else server

    servers = {name: in_server(server) for name, server in host.servers.items()}
    engine = replace(in_engine(host.engine), other=in_engine(host.engine.other))
    root = absolute(host.root) if host.local and host.root else host.root
    return replace(host, servers=servers, root=root, engine=engine)


def _is_path(engine_source: str) -> bool:
    return not OPTION_OR_URL.match(engine_source) and not REQUIREMENT.fullmatch(engine_source)
