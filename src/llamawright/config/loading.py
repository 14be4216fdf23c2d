"""Finding and reading host files."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from llamawright.agent.builds.pip import REQUIREMENT
from llamawright.agent.errors import BadInput
from llamawright.agent.models.reference import UPLOAD, kind_of
from llamawright.agent.spec import EngineSource, ModelSource
from llamawright.config import consistency, folders, layers
from llamawright.config.document import Document, nearest
from llamawright.config.host_file import NAME, HostFile
from llamawright.config.reader import read
from llamawright.config.scalars import controller_path

Located = TypeVar("Located", bound=EngineSource)


def host_files() -> dict[str, Path]:
    files = folders.yaml_files(folders.hosts_folder())
    return {name: path for name, path in files.items() if not name.startswith(layers.SHARED)}


def hosts_in(group: str) -> list[str]:
    groups = {name: layers.groups_of(Document(path)) for name, path in sorted(host_files().items())}
    if not (members := [name for name, its in groups.items() if group in its]):
        known = sorted({each for its in groups.values() for each in its})
        fix = nearest(group, known) if known else f"Add `groups: [{group}]` to their files."
        raise BadInput(f"No host is in the group `{group}`.", fix)
    return members


def known_hosts() -> dict[str, Path]:
    """The user's host files, and the demo that the package carries."""
    return {"demo": folders.shipped("hosts") / "demo.yaml"} | host_files()


def require_name(name: str) -> None:
    if not re.fullmatch(NAME, name):
        raise BadInput(f"`{name}` cannot be a host's name.", "Use letters, digits, dots, - and _.")


def load_host(name: str | None) -> HostFile:
    known = known_hosts()
    if not name:
        raise BadInput("Which host?", f"Add --host with one of: {', '.join(sorted(known))}.")
    require_name(name)
    if name not in known:
        raise BadInput(f"There is no {name}.yaml in {folders.hosts_folder()}.", nearest(name, known))
    return parse_host(Document(known[name]))


def parse_host(document: Document) -> HostFile:
    if document.path.resolve() != (folders.shipped("hosts") / "demo.yaml").resolve():
        layers.lay_over_shared(document)
    host = _anchored(read(document, HostFile), document.path.parent)
    consistency.check(host, document)
    return replace(host, name=document.path.stem)


def _anchored(host: HostFile, folder: Path) -> HostFile:
    """Relative paths on the controller's own disk become absolute, so that the working directory never matters."""

    def anchor(path: str) -> str:
        return str(controller_path(path, folder))

    def model(source: ModelSource) -> ModelSource:
        if kind_of(source.source) == "upload":
            return replace(source, source=UPLOAD + anchor(source.source.removeprefix(UPLOAD)))
        relative = host.local and kind_of(source.source) == "path" and source.source.endswith(".gguf")
        return replace(source, source=anchor(source.source)) if relative else source

    def engine_source(source: str | None) -> str | None:
        is_path = source and not re.match(r"-|[^/]*:", source) and not REQUIREMENT.fullmatch(source)
        return anchor(source) if source and is_path and host.local else source

    def located(block: Located) -> Located:
        return replace(block, source=engine_source(block.source))

    servers = {
        name: replace(server.with_sources(model), engine=server.engine and located(server.engine))
        for name, server in host.servers.items()
    }
    engine = replace(located(host.engine), other=located(host.engine.other))
    root = anchor(host.root) if host.local and host.root else host.root
    return replace(host, servers=servers, root=root, engine=engine)
