"""The commands that write, extend and check host files."""

import re
import stat
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any

from llamawright.agent.engines import conflicts
from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.models.reference import parse_hub
from llamawright.agent.spec import ServerSpec
from llamawright.agent.system.files import replace_file
from llamawright.commands.frame import Frame
from llamawright.commands.new_file import HEADING, write_new
from llamawright.commands.targets import Targets
from llamawright.config import starter
from llamawright.config.document import Document
from llamawright.config.host_file import HostFile
from llamawright.config.loading import host_files, load_host, parse_host
from llamawright.config.model_names import source_of
from llamawright.config.neighbours import shared_ports
from llamawright.config.playbook import load_playbook
from llamawright.config.proxmox import PROPOSED_IMAGE, ProxmoxSpec
from llamawright.config.reader import value_of
from llamawright.config.starter import with_server
from llamawright.config.workload import workload_files
from llamawright.display import views
from llamawright.steps import STEPS

KIND_IN_A_NAME = {
    "reranking": "rerank|cross-encoder",
    "embedding": r"embed|minilm|\b(bge|gte|e5)\b",
}
USUAL_NAMES = {"chat": "chat", "embedding": "embed", "reranking": "rerank"}
LONGEST_NAME = 40


def init(
    frame: Frame,
    host: str | None,
    ssh: str | None,
    engine: str,
    model: str | None,
    port: str,
    answers: dict[str, str | None],
    yes: bool,
    workload: str,
    door: str,
) -> None:
    """Write a new host file. `answers` has the flags that were given, by their settings' names."""
    api = answers["api"]
    if not host:
        raise BadInput("The new host needs a name.", "Add --host NAME.")
    if ssh and api:
        raise BadInput("A host is reached by --ssh or made with --proxmox, not both.")
    path = starter.new_path(host)
    model = source_of(model or starter.STARTER_MODEL)
    takes_over = bool(answers["vmid"] and answers["port"])
    serving = starter.serving_text(
        engine, model, port, workload, door, remote=bool(ssh or api), has_clients=takes_over
    )
    # Checked for a VM too, so that a bad flag is found before any question is asked.
    text = starter.checked(path, HEADING + starter.place_text(ssh) + serving)
    if not api:
        if not _imports_instead(frame, path, ssh):
            write_new(frame, path, text)
    elif answers["token_id"] or answers["vmid"] or frame.terminal.can_ask:
        _interview(frame, path, answers, serving, yes)
    else:
        kind = value_of(ProxmoxSpec, "kind", answers["kind"] or "vm")
        blanks = starter.PROXMOX_TO_FILL_IN.format(
            api=starter.scalar(api), kind=kind, image=PROPOSED_IMAGE
        )
        write_new(
            frame, path, HEADING + blanks + serving, to_do_first="replace each CHANGE-ME in it"
        )


def _imports_instead(frame: Frame, path: Path, ssh: str | None) -> bool:
    """Offer to start from the servers that run there now. Only a terminal waits for SSH."""
    from llamawright.commands import importing  # its parsers are slow to import

    servers = {}
    if frame.terminal.can_ask or not ssh:
        with suppress(Failure):  # the machine need not be there yet
            servers = importing.running_on(frame, ssh, engine=None)
    if not servers:
        return False
    ports = ", ".join(server.block["port"] for server in servers.values())
    found = f"A llama-server of yours is running, on port {ports}."
    agreed = frame.terminal.confirm(f"{found} Start from its settings?")
    if agreed:
        importing.deliver(frame, servers, path, path.stem, ssh)
    elif agreed is None:
        frame.terminal.note(f"{found} To start from its settings: import-command --running")
    return bool(agreed)


def check(frame: Frame, targets: Targets) -> None:
    """Check the named host files, or all of them. One that is invalid does not stop the rest."""
    results: dict[str, dict[str, Any]] = {}
    frame.document["hosts"] = results
    names = targets.names() if targets.are_named else sorted(host_files())
    earlier: list[HostFile] = []
    for name in names:
        results[name] = {"valid": False}
        with frame.catching(results[name]):
            earlier.append(_check_host(frame, name, results[name], earlier))
    if not names:
        frame.show(views.say, "There is no host file yet. The init task writes one.")


def _check_host(
    frame: Frame, name: str, result: dict[str, Any], earlier: list[HostFile]
) -> HostFile:
    file = load_host(name)
    load_playbook(file.playbook, STEPS)
    workload_files(file.servers.values())
    result["valid"] = True
    if warnings := _conflicts(file) + shared_ports(file, earlier):
        result["warnings"] = warnings
    for warning in warnings:
        frame.terminal.warn(warning)
    frame.show(views.say, f"{name}: valid")
    return file


def _conflicts(file: HostFile) -> list[str]:
    """A warning for each conflict among a server's settings."""
    warnings = []
    for name, server in file.servers.items():
        engine = file.engine_of(name)
        remarks = [*conflicts.refusals(server, engine), *conflicts.among_settings(server, engine)]
        for remark in remarks:
            warnings.append(f"{file.name}, `{name}`: {remark}.")
    return warnings


def _interview(
    frame: Frame, path: Path, answers: dict[str, str | None], serving: str, yes: bool
) -> None:
    """Ask for the rest of the `proxmox:` block, and write the host file with it."""
    # Here, since it brings the Proxmox client, which is slow to import.
    from llamawright.steps.interview import Interview

    interview = Interview(path.stem, answers, frame.terminal, yes)
    interview.run()
    text = starter.checked(
        path, HEADING + starter.yaml_text({"proxmox": interview.block}) + serving
    )
    if interview.typed_secret and not frame.dry:
        file, secret = interview.typed_secret
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(file, f"{secret}\n", 0o600)
    frame.document["commands"] = interview.commands
    lines = ["# The least that the token needs for this host:", *interview.commands, ""]
    frame.show(views.say, "\n".join(lines))
    write_new(frame, path, text, to_do_first="run the lines above as root on a node")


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
    provision = views.command_line("provision", file.name)
    frame.show(views.say, f"{done} to {path}:\n{text}Next: {provision}")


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
