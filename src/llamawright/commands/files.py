"""The commands that write and check host files."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from llamawright.agent.engines import conflicts
from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.system.files import replace_file
from llamawright.commands.frame import Frame
from llamawright.commands.new_file import HEADING, write_new
from llamawright.commands.targets import Targets
from llamawright.config import starter
from llamawright.config.host_file import HostFile
from llamawright.config.loading import host_files, load_host
from llamawright.config.model_names import source_of
from llamawright.config.neighbours import shared_ports
from llamawright.config.playbook import load_playbook
from llamawright.config.proxmox import PROPOSED_IMAGE, ProxmoxSpec
from llamawright.config.reader import value_of
from llamawright.config.workload import workload_files
from llamawright.display import views
from llamawright.importer.invocation import listed
from llamawright.steps.runner import STEPS

USUAL_HOST = "home"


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
    host = host or frame.terminal.ask("A name for the new host", USUAL_HOST)
    if not host:
        raise BadInput("The new host needs a name.", "Add --host NAME.")
    if ssh and api:
        raise BadInput("A host is reached by --ssh or made with --proxmox, not both.")
    path = starter.new_path(host)
    if answers["sha256"] is not None and not model:
        raise BadInput("--sha256 is the checksum of a model.", "Name that with --model.")
    source = starter.with_checksums(source_of(model or starter.STARTER_MODEL), answers["sha256"])
    takes_over = bool(answers["vmid"] and answers["port"])
    serving = starter.serving_text(
        engine, source, port, workload, door, answers["listen"], bool(ssh or api), takes_over
    )
    # Checked for a VM too, so that a bad flag is found before any question is asked.
    text = starter.checked(path, HEADING + starter.place_text(ssh) + serving)
    if not api:
        has_chosen = bool(answers["port"] or answers["listen"] or door)  # which a move would drop
        has_moved = not model and _moves_from_ollama(frame, path, ssh, yes and not has_chosen)
        if not has_moved and not _imports_instead(frame, path, ssh):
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


def _moves_from_ollama(frame: Frame, path: Path, ssh: str | None, yes: bool) -> bool:
    """Offer to start from the models of an Ollama there. Only a terminal or --yes waits for SSH."""
    from llamawright.commands import importing, ollama  # their parsers are slow to import

    if ssh and not (yes or frame.terminal.can_ask):
        return False
    machine = importing.machine_at(frame, ssh)
    later = _import_hint("--ollama", path, ssh)
    try:
        found = machine.ollama
    except ollama.OutOfReach as failure:
        frame.terminal.warn(f"{failure.cause} {failure.fix} Then delete {path}, and run {later}.")
        return False
    except Failure:  # the machine need not be there yet
        return False
    if not found or not found.models:
        return False
    has = f"Ollama has {listed(model.name for model in found.models)}."
    agreed = yes or frame.terminal.confirm(f"{has} Bring over its models and settings?")
    if agreed:
        servers = ollama.servers_on(machine)
        importing.deliver(frame, servers, path, path.stem, ssh, machine.needs_root)
    elif agreed is None:
        frame.terminal.note(f"{has} To bring its models over, delete {path} and run {later}.")
    return bool(agreed)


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
        later = _import_hint("--running", path, ssh)
        frame.terminal.note(f"{found} To start from its settings, delete {path} and run {later}.")
    return bool(agreed)


def _import_hint(what: str, path: Path, ssh: str | None) -> str:
    machine = f" --ssh {shlex.quote(ssh)}" if ssh else ""
    return f"`llamawright import-command {what} --host {path.stem}{machine}`"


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
        frame.show(views.say, "There is no host file yet. `llamawright init` writes one.")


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
