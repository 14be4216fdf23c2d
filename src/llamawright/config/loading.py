"""Finding and reading host files."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from llamawright.agent.builds.pip import REQUIREMENT
from llamawright.agent.errors import BadInput
from llamawright.agent.models.reference import UPLOAD, kind_of
from llamawright.agent.spec import EngineSource, ModelSource, ServerSpec, WorkloadSpec
from llamawright.agent.system.files import read_text
from llamawright.config import consistency, folders, layers, spellings
from llamawright.config.document import Document, nearest
from llamawright.config.host_file import NAME, HostFile
from llamawright.config.model_names import source_of
from llamawright.config.reader import PLACEHOLDER, read, read_part
from llamawright.config.scalars import controller_path
from llamawright.config.secret import Secret
from llamawright.config.workload import NAMED_WORKLOADS

AnySource = TypeVar("AnySource", bound=EngineSource)

EXAMPLES = ("demo", "ironkeep", "foundry")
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


def own_hosts() -> list[str]:
    """The host files, less the examples that still have their placeholders, and the demo."""
    examples = folders.shipped("hosts").resolve()
    own = []
    for name, path in sorted(host_files().items()):
        is_shipped = name in EXAMPLES and path.parent.resolve() == examples
        if not is_shipped or (name != "demo" and not PLACEHOLDER.search(read_text(path))):
            own.append(name)
    return own


def only_host() -> str | None:
    """The host that is meant when none is named."""
    own = own_hosts()
    return own[0] if len(own) == 1 else None


def _demo_file() -> Path:
    return folders.shipped("hosts") / "demo.yaml"


def require_name(name: str) -> None:
    if not re.fullmatch(NAME, name):
        raise BadInput(f"`{name}` cannot be a host's name.", "Use letters, digits, dots, - and _.")


def load_host(name: str | None) -> HostFile:
    known = known_hosts()
    if name is None:
        name = only_host()
    if not name:
        offered = own_hosts() or sorted(known)
        raise BadInput("Which host?", f"Add --host with one of: {', '.join(offered)}.")
    require_name(name)
    if name not in known:
        cause = f"There is no {name}.yaml in {folders.hosts_folder()}."
        raise BadInput(cause, nearest(name, known))
    return parse_host(Document(known[name]))


def parse_host(document: Document) -> HostFile:
    """Read and check a host file, with the shared files under it. The demo inherits nothing."""
    if document.path.resolve() != _demo_file().resolve():
        layers.lay_over_shared(document)
    keys = {
        name: read_part(document, node, Secret, ("servers", name, "api_key"))
        for name, node in spellings.rewrite(document).items()
    }
    host = replace(read(document, HostFile), server_keys=keys)
    host = _with_absolute_paths(host, document.path.parent)
    consistency.check(host, document)
    return replace(host, name=document.path.stem)


def _with_absolute_paths(host: HostFile, folder: Path) -> HostFile:
    """Make paths on the controller's disk absolute, so that the working directory never matters."""

    def absolute(path: str) -> str:
        return str(controller_path(path, folder))

    def in_model(model: ModelSource) -> ModelSource:
        model = replace(model, source=source_of(model.source))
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
