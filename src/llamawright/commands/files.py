"""The commands that write and check host files."""

from pathlib import Path
from typing import Any

from llamawright.agent.engines import conflicts, engine_named
from llamawright.agent.errors import BadInput
from llamawright.agent.spec import EngineSpec
from llamawright.agent.system.files import replace_file
from llamawright.commands.frame import Frame
from llamawright.commands.targets import Targets
from llamawright.config import starter
from llamawright.config.document import LARGEST_MIB
from llamawright.config.host_file import HostFile, SshSpec
from llamawright.config.importing.host_text import KINDS, front_of, host_text, servers_in
from llamawright.config.loading import host_files, load_host
from llamawright.config.neighbours import shared_ports
from llamawright.config.playbook import load_playbook
from llamawright.config.proxmox import PROPOSED_IMAGE, ProxmoxSpec
from llamawright.config.reader import value_of
from llamawright.config.text import read_text
from llamawright.config.workload import workload_files
from llamawright.display import views
from llamawright.steps import STEPS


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
    """Write a new host file. The keys of `answers` are the settings of the `proxmox:` block."""
    api = answers["api"]
    if not host:
        raise BadInput("The new host needs a name.", "Add --host NAME.")
    if ssh and api:
        raise BadInput("A host is reached by --ssh or made with --proxmox, not both.")
    path = starter.new_path(host)
    model = model or starter.STARTER_MODEL
    serving = starter.serving_text(engine, model, port, workload, door, remote=bool(ssh or api))
    # Checked for a VM too, so that a bad flag is found before any question is asked.
    text = starter.checked(path, starter.place_text(ssh) + serving)
    if not api:
        _write(frame, path, text)
    elif answers["token_id"] or answers["vmid"] or frame.terminal.can_ask:
        _interview(frame, path, answers, serving, yes)
    else:
        kind = value_of(ProxmoxSpec, "kind", answers["kind"] or "vm")
        blanks = starter.PROXMOX_TO_FILL_IN.format(
            api=starter.scalar(api), kind=kind, image=PROPOSED_IMAGE
        )
        _write(frame, path, blanks + serving, to_do_first="replace each CHANGE-ME in it")


def import_command(
    frame: Frame, file: str | None, host: str | None, ssh: str | None, engine: str | None
) -> None:
    """Turn the user's own server commands into a host file: written for --host, or else printed."""
    if not file:
        raise BadInput("Which command?", f"Add --file with {KINDS}.")
    if engine:
        engine = engine_named(value_of(EngineSpec, "name", engine)).name
    source = Path(file).expanduser()
    path = starter.new_path(host) if host else Path("the host file")
    servers = servers_in(read_text(source, LARGEST_MIB), source, engine, is_on_the_host=not ssh)
    address = value_of(SshSpec, "address", ssh) if ssh else None
    text = host_text(servers, starter.place_text(address))
    problems = _problems_in(path, text)
    notes = [note for server in servers.values() for note in server.notes]
    if front := front_of(servers):
        notes += front.notes

    first = next(iter(servers.values()))
    frame.document.update(
        engine=first.engine,
        args=first.args,
        notes=notes + problems,
        servers={
            name: {"engine": server.engine, "args": server.args, "notes": server.notes}
            for name, server in servers.items()
        },
        text=text,
    )
    warnings = notes + problems if host else problems  # a printed file has the notes as comments
    for warning in warnings:
        frame.terminal.warn(warning)
    if host:
        _write(frame, path, text, to_do_first="mend that" if problems else "")
    else:
        frame.show(views.say, text.rstrip())


def _problems_in(path: Path, text: str) -> list[str]:
    """Why the text is not yet a valid host file, line by line."""
    try:
        starter.checked(path, text)
    except BadInput as invalid:
        return invalid.cause.splitlines()
    return []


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
    text = starter.checked(path, starter.yaml_text({"proxmox": interview.block}) + serving)
    if interview.typed_secret and not frame.dry:
        file, secret = interview.typed_secret
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(file, f"{secret}\n", 0o600)
    frame.document["commands"] = interview.commands
    lines = ["# The least that the token needs for this host:", *interview.commands, ""]
    frame.show(views.say, "\n".join(lines))
    _write(frame, path, text, to_do_first="run the lines above as root on a node")


def _write(frame: Frame, path: Path, text: str, to_do_first: str = "") -> None:
    """Write the host file and say what comes next. A dry run only prints it."""
    frame.document.update(path=str(path), text=text)
    if frame.dry:
        frame.show(views.say, f"# would write {path}\n{text}")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    next_steps = f"provision --host {path.stem}"
    if to_do_first:
        next_steps = f"{to_do_first}, then {next_steps}"
    frame.show(views.say, f"Wrote {path}. Next: {next_steps}")
