"""The command that adds a model to a host file."""

import re
import stat
from itertools import count
from pathlib import PurePosixPath

from llamawright.agent.errors import BadInput
from llamawright.agent.models.reference import parse_hub
from llamawright.agent.spec import ServerSpec
from llamawright.agent.system.files import replace_file
from llamawright.commands.frame import Frame
from llamawright.config import starter
from llamawright.config.document import Document
from llamawright.config.editing import with_server
from llamawright.config.host_file import HostFile
from llamawright.config.loading import host_files, load_host, parse_host
from llamawright.config.model_names import source_of
from llamawright.config.reader import value_of
from llamawright.display import views

KIND_IN_A_NAME = {
    "reranking": "rerank|cross-encoder",
    "embedding": r"embed|minilm|\b(bge|gte|e5)\b",
}
USUAL_NAMES = {"chat": "chat", "embedding": "embed", "reranking": "rerank"}
LONGEST_NAME = 40


def add_model(
    frame: Frame,
    host: str | None,
    model: str | None,
    server: str | None,
    kind: str | None,
    port: str | None,
    context: str | None,
) -> None:
    if not model:
        raise BadInput("Which model?", "Add --model with a path, a URL or hf:OWNER/REPO:QUANT.")
    file = load_host(host)
    path = host_files().get(file.name)
    if path is None:
        raise BadInput("The demo's file is part of the package.", "Write your own with init.")
    source = source_of(model)
    kind = value_of(ServerSpec, "kind", kind) if kind else _kind_of(source)
    name = server or _free_name(file, source, kind)
    if name in file.servers:
        raise BadInput(f"{path} has a server `{name}` already.", "Name this one with --server.")

    block = {"model": source} if kind == "chat" else {"model": source, "kind": kind}
    if file.door is None:  # it is for the same clients as the others
        block["listen"] = next(iter(file.servers.values())).listen
    block["port"] = port or _free_port(file)
    if context or kind == "chat":
        block["context"] = context or starter.USUAL_CONTEXT
    content = with_server(path, path.read_bytes(), name, block)
    parse_host(Document(path, content))
    if not frame.dry:
        replace_file(path.resolve(), content, stat.S_IMODE(path.stat().st_mode))

    text = starter.yaml_text({name: block}, indent="  ")
    frame.document.update(host=file.name, dry=frame.dry, path=str(path), server=name, text=text)
    done = "Would add" if frame.dry else "Added"
    frame.show(views.say, f"{done} to {path}:\n{text}Next: provision --host {file.name}")


def _kind_of(source: str) -> str:
    kinds = [kind for kind, sign in KIND_IN_A_NAME.items() if re.search(sign, source, re.I)]
    return kinds[0] if kinds else "chat"


def _free_name(file: HostFile, source: str, kind: str) -> str:
    if USUAL_NAMES[kind] not in file.servers:
        return USUAL_NAMES[kind]
    reference = parse_hub(source)
    title = PurePosixPath(reference.repository if reference else source).name.lower()
    name = re.sub(r"[^a-z0-9]+", "-", re.sub(r"[-_.]gguf$", "", title))
    return name[:LONGEST_NAME].strip("-") or USUAL_NAMES[kind]


def _free_port(file: HostFile) -> str:
    ports = [server.port for server in file.servers.values()]
    taken = {*ports, file.door.port} if file.door else set(ports)
    return str(next(port for port in count(min(ports)) if port not in taken))
