"""Adding a server for a model to a host file."""

import re
import stat
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from llamawright.agent.errors import BadInput
from llamawright.agent.models.ollama_store import OllamaModel, Weights
from llamawright.agent.models.reference import BLOB, UPLOAD, kind_of, parse_hub
from llamawright.agent.models.summary import Summary
from llamawright.agent.spec import ROLES, Scope, ServerSpec
from llamawright.agent.spec.door_spec import MODEL_NAME, loosely
from llamawright.agent.system.files import replace_file
from llamawright.commands.frame import Frame
from llamawright.commands.ollama import Machine
from llamawright.config import starter
from llamawright.config.consistency import SERVER_NAME
from llamawright.config.document import Document
from llamawright.config.host_file import HostFile
from llamawright.config.loading import host_files, load_host, parse_host
from llamawright.config.model_names import is_an_ollama_tag, source_of
from llamawright.config.ports import Ports
from llamawright.config.reader import value_of
from llamawright.config.scalars import controller_path
from llamawright.display import views
from llamawright.importer.invocation import server_name
from llamawright.importer.ollama_models import Move
from llamawright.importer.ollama_setup import span_text
from llamawright.remote.record import Record
from llamawright.steps.serving import hub_token
from llamawright.steps.session import Session

KIND_IN_A_NAME = {
    "reranking": "rerank|cross-encoder",
    "embedding": r"embed|minilm|\b(bge|gte|e5)\b",
}
USUAL_NAMES = {"chat": "chat", "embedding": "embed", "reranking": "rerank"}
LONGEST_NAME = 40
Block = dict[str, Any]


def add_model(
    frame: Frame,
    host: str | None,
    model: str | None,
    server: str | None,
    kind: str | None,
    port: str | None,
    context: str | None,
    sha256: str | None,
) -> None:
    if not model:
        raise BadInput("Which model?", "Add --model with a path, a URL or hf:OWNER/REPO:QUANT.")
    file = load_host(host)
    path = host_files().get(file.name)
    if path is None:
        raise BadInput(
            "The demo's file is part of the package.", "Write your own with `llamawright init`."
        )
    kind = value_of(ServerSpec, "kind", kind) if kind else None
    machine = _machine_of(frame, file)
    source = source_of(model)
    if of_ollama := _in_ollama(machine, source):
        name, block = _from_ollama(frame, file, machine, of_ollama, kind)
    else:
        name, block = _from_a_source(file, source, kind, _summary_of(frame, file, machine, source))
    if server:
        name = _name_for(server, block)
    if name in file.servers:
        raise BadInput(f"{path} has a server `{name}` already.", "Name this one with --server.")

    if context:
        block["context"] = context
    block["model"] = starter.with_checksums(block["model"], sha256)
    block = _placed(block, file, port)
    content = starter.with_server(path, path.read_bytes(), name, block)
    parse_host(Document(path, content))
    if not frame.dry:
        replace_file(path.resolve(), content, stat.S_IMODE(path.stat().st_mode))

    text = starter.yaml_text({name: block}, indent="  ")
    frame.document.update(host=file.name, dry=frame.dry, path=str(path), server=name, text=text)
    done = "Would add" if frame.dry else "Added"
    provision = views.command_line("provision", file.name)
    frame.show(views.say, f"{done} to {path}:\n{text}Next: {provision}")


def _machine_of(frame: Frame, file: HostFile) -> Machine:
    def open_it(scope: Scope | None) -> Session:
        if scope:
            cause = "Only root may read Ollama's models, and the host is set up without root."
            raise BadInput(cause, "Join Ollama's group: sudo usermod -aG ollama $USER")
        return Session(file, frame.terminal, dry=True)

    return Machine(file.name, open_it)


def _in_ollama(machine: Machine, source: str) -> OllamaModel | None:
    """A blob that no manifest names any more is a file like any other."""
    if is_an_ollama_tag(source):
        return machine.require_model(source)
    return machine.model_with(source) if BLOB.fullmatch(source) else None


def _from_ollama(
    frame: Frame, file: HostFile, machine: Machine, model: OllamaModel, kind: str | None
) -> tuple[str, Block]:
    if kind and not model.fault:
        weights = model.files["model"]
        summary = replace(weights.summary, kind=value_of(ServerSpec, "kind", kind))
        model.files["model"] = Weights(weights.source, summary)
    known = {each: owner for owner, spec in file.servers.items() for each in (owner, *spec.names)}
    if owner := next((known[each] for each in known if loosely(each) == loosely(model.name)), None):
        raise BadInput(f"`{model.name}` is a name of the server `{owner}` already.")
    sources = [
        each for spec in file.servers.values() for role in ROLES for each in spec.sources(role)
    ]
    kept = {each.source: each.keep_as for each in sources if each.keep_as}
    variables = machine.ollama.variables if machine.ollama else {}
    move = Move(variables, ports=None, taken=list(known), file_names=kept)
    servers = move.servers_of([model])
    if not servers:
        raise BadInput(*move.left_out)
    ((name, imported),) = servers.items()
    block, notes = imported.block, imported.notes
    if any(each.source == model.files["model"].source for each in sources):
        notes.append("Another server has the same file. To load it once, move `names` there.")
    if file.door is None and (names := block.pop("names", None)):
        block["alias"] = model.name
        if any(names.values()):
            notes.append(f"The system prompt and parameters of `{model.name}` need a `door`.")
    for note in notes:
        frame.terminal.warn(note)
    return name, block


def _summary_of(frame: Frame, file: HostFile, machine: Machine, source: str) -> Summary | None:
    """Read the header where that needs no machine which may not be there yet."""
    if kind_of(source) == "upload":
        path = controller_path(source.removeprefix(UPLOAD), host_files()[file.name].parent)
        return machine.summary_of(f"{UPLOAD}{path}")
    if kind_of(source) == "path":
        return machine.summary_of(source) if file.local or Record(file.name).provisioned else None
    if not Record(file.name).provisioned:
        return None
    return machine.summary_of(source, hub_token(frame.session(file)))


def _from_a_source(
    file: HostFile, source: str, kind: str | None, summary: Summary | None
) -> tuple[str, Block]:
    if summary and summary.ollama_only:
        raise BadInput(f"{source} is {summary.ollama_only.what}.", summary.ollama_only.fix)
    # An older embedding model's header does not say so.
    kind = kind or (summary.kind if summary and summary.kind != "chat" else _kind_in(source))
    name = _free_name(file, source, kind)
    block: Block = {"model": source}
    if BLOB.fullmatch(source):
        block["model"] = {"source": source, "keep_as": f"{name}.gguf"}
    if kind != "chat":
        return name, block | {"kind": kind}
    usual = int(starter.USUAL_CONTEXT)
    trained = summary.trained_context if summary else 0
    return name, block | {"context": str(min(usual, trained or usual))}


def _kind_in(source: str) -> str:
    kinds = [kind for kind, sign in KIND_IN_A_NAME.items() if re.search(sign, source, re.I)]
    return kinds[0] if kinds else "chat"


def _free_name(file: HostFile, source: str, kind: str) -> str:
    if USUAL_NAMES[kind] not in file.servers:
        return USUAL_NAMES[kind]
    reference = parse_hub(source)
    title = PurePosixPath(reference.repository if reference else source).name.lower()
    name = re.sub(r"[^a-z0-9]+", "-", re.sub(r"[-_.]gguf$", "", title))
    return name[:LONGEST_NAME].strip("-") or USUAL_NAMES[kind]


def _name_for(given: str, block: Block) -> str:
    """Return the server's name. One that no unit could have, as `qwen3:8b`, becomes its alias."""
    name = given
    if not SERVER_NAME.fullmatch(given) and re.fullmatch(MODEL_NAME, given):
        name = server_name(given.removesuffix(":latest"))
    names = block.get("names", {})
    if len(names) == 1:  # what Ollama gave the model goes with the name that is asked for
        block["names"] = {
            name if loosely(given) == loosely(name) else given: next(iter(names.values()))
        }
    elif loosely(given) != loosely(name):
        block["alias"] = given
    return name


def _placed(block: Block, file: HostFile, port: str | None) -> Block:
    """Put its address after its files and kind. It unloads as the other servers do."""
    placed = {key: block[key] for key in (*ROLES, "kind") if key in block}
    others = list(file.servers.values())
    if file.door is None:  # it is for the same clients as the others
        placed["listen"] = others[0].listen
    spans = [span_text(other.idle_unload) for other in others if other.idle_unload]
    idle_unload = next(iter(spans), starter.USUAL_IDLE_UNLOAD if file.door else None)
    placed |= Ports.left_by(file, behind_door=bool(idle_unload)).for_a_server(port)
    if idle_unload:
        placed["idle_unload"] = idle_unload
    return placed | block
