"""The commands that write and check host files."""

from pathlib import Path

from llamawright.agent.engines import conflicts, engine_named
from llamawright.agent.errors import BadInput
from llamawright.agent.spec import EngineSpec
from llamawright.agent.system.files import replace_file
from llamawright.commands.frame import Frame
from llamawright.commands.targets import Targets
from llamawright.config import starter
from llamawright.config.document import LARGEST_MIB
from llamawright.config.host_file import HostFile, SshSpec
from llamawright.config.importing.host_text import KINDS, host_text, servers_in
from llamawright.config.loading import host_files, load_host
from llamawright.config.playbook import load_playbook
from llamawright.config.reader import value_of
from llamawright.config.text import read_text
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
) -> None:
    """`answers` are by the settings of the `proxmox:` block."""
    proxmox, model = answers["api"], model or starter.STARTER_MODEL
    if not host:
        raise BadInput("The new host needs a name.", "Add --host NAME.")
    if ssh and proxmox:
        raise BadInput("A host is reached by --ssh or made with --proxmox, not both.")
    path, serving = starter.new_path(host), starter.serving_text(engine, model, port, bool(ssh or proxmox))
    text = starter.checked(path, starter.place_text(ssh) + serving)
    if not proxmox:
        _write(frame, path, text)
    elif answers["token_id"] or answers["vmid"] or frame.terminal.can_ask:
        _interview(frame, path, answers, serving, yes)
    else:
        text = starter.PROXMOX_TO_FILL_IN.format(api=starter.scalar(proxmox)) + serving
        _write(frame, path, text, "replace each CHANGE-ME in it, then ")


def import_command(frame: Frame, file: str | None, host: str | None, ssh: str | None, engine: str | None) -> None:
    if not file:
        raise BadInput("Which command?", f"Add --file with {KINDS}.")
    chosen = engine and engine_named(value_of(EngineSpec, "name", engine)).name
    source, path = Path(file).expanduser(), starter.new_path(host) if host else Path("the host file")
    servers = servers_in(read_text(source, LARGEST_MIB), source, chosen)
    text = host_text(servers, starter.place_text(ssh and value_of(SshSpec, "address", ssh)))
    try:
        starter.checked(path, text)
        problems = []
    except BadInput as unfinished:
        problems = unfinished.cause.splitlines()
    first, notes = next(iter(servers.values())), [note for each in servers.values() for note in each.notes]
    each_server = {
        name: {"engine": each.engine, "args": each.args, "notes": each.notes} for name, each in servers.items()
    }
    frame.document.update(engine=first.engine, args=first.args, notes=notes + problems, servers=each_server, text=text)
    for remark in (*(notes if host else ()), *problems):  # a printed file has the notes as comments
        frame.terminal.warn(remark)
    if host:
        _write(frame, path, text, "mend that, then " * bool(problems))
    else:
        frame.show(views.say, text.rstrip())


def check(frame: Frame, targets: Targets) -> None:
    hosts = frame.document["hosts"] = {}
    for name in targets.names() if targets.are_named else sorted(host_files()):
        hosts[name] = {"valid": False}
        with frame.catching(hosts[name]):
            load_playbook((file := load_host(name)).playbook, STEPS)
            hosts[name]["valid"] = True
            for warning in _conflicts(file):
                hosts[name].setdefault("warnings", []).append(warning)
                frame.terminal.warn(warning)
            frame.show(views.say, f"{name}: valid")
    if not hosts:
        frame.show(views.say, "There is no host file yet. The init task writes one.")


def _conflicts(file: HostFile) -> list[str]:
    return [
        f"{file.name}, `{name}`: {remark}."
        for name, server in file.servers.items()
        for remark in conflicts.among_settings(server, file.engine_of(name))
    ]


def _interview(frame: Frame, path: Path, answers: dict[str, str | None], serving: str, yes: bool) -> None:
    from llamawright.steps.interview import Interview  # with the Proxmox client, which is slow to import

    interview = Interview(path.stem, answers, frame.terminal, yes)
    interview.run()
    text = starter.checked(path, starter.yaml_text({"proxmox": interview.block}) + serving)
    if interview.typed_secret and not frame.dry:
        file, secret = interview.typed_secret
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(file, f"{secret}\n", 0o600)
    frame.document["commands"] = interview.commands
    frame.show(views.say, "\n".join(["# The least that the token needs for this host:", *interview.commands, ""]))
    _write(frame, path, text, "run the lines above as root on a node, then ")


def _write(frame: Frame, path: Path, text: str, first: str = "") -> None:
    frame.document.update(path=str(path), text=text)
    if frame.dry:
        frame.show(views.say, f"# would write {path}\n{text}")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    frame.show(views.say, f"Wrote {path}. Next: {first}provision --host {path.stem}")
