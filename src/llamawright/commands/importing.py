"""Turning the user's own servers into a host file."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from llamawright.agent.engines import engine_named
from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.operations.queries import Running
from llamawright.agent.spec import EngineSpec
from llamawright.commands import ollama
from llamawright.commands.frame import Frame
from llamawright.commands.new_file import write_new
from llamawright.commands.targets import to_look_at
from llamawright.config import starter
from llamawright.config.document import LARGEST_MIB
from llamawright.config.host_file import SshSpec
from llamawright.config.reader import value_of
from llamawright.config.text import read_text
from llamawright.display import views
from llamawright.importer.host_text import KINDS, front_of, host_text, servers_in, servers_of
from llamawright.importer.modelfile import modelfile_in
from llamawright.importer.running import invocations_of
from llamawright.importer.translation import Imported
from llamawright.importer.words import Unreadable

AS_ROOT = """\
# Ollama is another user's, so reading its files and stopping it take root, through sudo.
scope: system
"""


def import_command(
    frame: Frame,
    file: str | None,
    running: bool,
    host: str | None,
    ssh: str | None,
    local: bool,
    engine: str | None,
    of_ollama: bool,
) -> None:
    """Write the host file for --host, or else print it."""
    if [bool(file), running, of_ollama].count(True) != 1:
        fix = f"Add either --running, --ollama, or --file with {KINDS}."
        raise BadInput("Which command?", fix)
    if ssh == "" or (ssh and local):
        raise BadInput("Which machine?", "Give either --ssh USER@ADDRESS or --local.")
    if engine:
        engine = engine_named(value_of(EngineSpec, "name", engine)).name
    path = starter.new_path(host) if host else Path("the host file")
    machine = machine_at(frame, ssh)
    if file:
        source = Path(file).expanduser()
        text = read_text(source, LARGEST_MIB)
        if modelfile := modelfile_in(text):
            servers = ollama.servers_in_modelfile(machine, modelfile, source, is_here=not ssh)
        else:
            servers = servers_in(text, source, engine, is_on_the_host=not ssh)
    elif of_ollama:
        servers = ollama.servers_on(machine)
    else:
        servers = running_on(frame, ssh, engine)
    if not servers:
        cause = f"No llama-server of yours is running on {ssh or 'this machine'}."
        raise BadInput(cause, "Start it, or import its command with --file. For Ollama: --ollama")
    if engine:
        servers = {name: replace(server, engine=engine) for name, server in servers.items()}
    deliver(frame, servers, path, host, ssh, needs_root=machine.needs_root)


def machine_at(frame: Frame, ssh: str | None) -> ollama.Machine:
    return ollama.Machine(ssh or "this machine", partial(to_look_at, frame, None, ssh))


def running_on(frame: Frame, ssh: str | None, engine: str | None) -> dict[str, Imported]:
    with to_look_at(frame, None, ssh, scope=None) as session:
        found = session.agent.ask(Running())
    try:
        return servers_of(invocations_of(found), engine)
    except Unreadable as fault:
        raise Failure(f"Line {fault.line} of the router's presets: {fault.cause}.") from None


def deliver(
    frame: Frame,
    servers: dict[str, Imported],
    path: Path,
    host: str | None,
    ssh: str | None,
    needs_root: bool = False,
) -> None:
    address = value_of(SshSpec, "address", ssh) if ssh else None
    text = host_text(servers, starter.place_text(address) + (AS_ROOT if needs_root else ""))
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
        write_new(frame, path, text, to_do_first="mend that" if problems else "")
    else:
        frame.show(views.say, text.rstrip())


def _problems_in(path: Path, text: str) -> list[str]:
    """Why the text is not yet a valid host file, line by line."""
    try:
        starter.checked(path, text)
    except BadInput as invalid:
        return invalid.cause.splitlines()
    return []
