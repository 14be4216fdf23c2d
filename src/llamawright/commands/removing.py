"""The command that removes a server: from its host file, from the host, and from the disk."""

import stat
from dataclasses import replace
from pathlib import Path

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.operations.changes import RemoveServer
from llamawright.agent.operations.operation import texts_of
from llamawright.agent.system.files import replace_file
from llamawright.commands.frame import Frame
from llamawright.config.document import Document, nearest
from llamawright.config.editing import BY_HAND, without_server
from llamawright.config.host_file import HostFile
from llamawright.config.loading import host_files, load_host, parse_host
from llamawright.remote.runner import Unreachable
from llamawright.steps.session import Session


def remove_model(frame: Frame, host: str | None, server: str | None, yes: bool) -> None:
    file = load_host(host)
    if not server:
        raise BadInput("Which server?", f"Add --server with one of: {', '.join(file.servers)}.")
    path = host_files().get(file.name)
    if path is None:
        raise BadInput(
            "The demo's file is part of the package.",
            "Remove the demo with `llamawright destroy --host demo`.",
        )
    original = path.read_bytes()
    edited = _without(file, path, original, server) if server in file.servers else None

    change = RemoveServer(server)
    frame.terminal.begin(change.subject)
    with frame.session(file) as session:
        on_the_host = _pending(session, change)
        changes = ([f"take `{server}` out of {path}"] if edited else []) + on_the_host
        if not changes:
            raise BadInput(f"There is no server `{server}`.", nearest(server, file.servers))
        frame.document.update(host=file.name, dry=frame.dry, server=server, changes=changes)
        if not frame.dry:
            frame.require_consent(file.name, changes, yes)
            if edited:  # first, or the next provision could bring back what was half removed
                _replace(path, original, edited)
            if on_the_host:
                session.agent.apply(change)
    frame.terminal.end(change.subject, changes, frame.dry)


def _without(file: HostFile, path: Path, content: bytes, server: str) -> bytes:
    """Return the file's new content, once it is known to say all else that it said."""
    staying = {name: each for name, each in file.servers.items() if name != server}
    if not staying:
        fix = (
            f"Add another first with `llamawright add-model --host {file.name} --model SOURCE`, "
            f"or remove everything with `llamawright destroy --host {file.name}`."
        )
        raise BadInput(f"`{server}` is the only server of {file.name}.", fix)
    edited = without_server(path, content, server)
    try:
        afterwards = parse_host(Document(path, edited))
    except BadInput as problem:
        cause = f"Without `{server}`, the host file would not be valid:\n{problem.cause}"
        raise BadInput(cause, "Change what depends on it, and run this again.") from None
    keys = {name: key for name, key in file.server_keys.items() if name != server}
    if afterwards != replace(file, servers=staying, server_keys=keys):
        cause = f"`{server}` cannot be taken out of {path} alone. A shared file may have it too."
        raise BadInput(cause, BY_HAND)
    return edited


def _pending(session: Session, change: RemoveServer) -> list[str]:
    """A host that was never provisioned need not exist yet."""
    try:
        session.connect()
    except Failure as failure:
        may_not_exist = isinstance(failure, Unreachable) or session.owns_machine
        if session.record.provisioned or not may_not_exist:
            raise
        session.watcher.warn(f"Only the host file is changed. {failure.cause}")
        return []
    return texts_of(session.agent.pending(change))


def _replace(path: Path, original: bytes, edited: bytes) -> None:
    if path.read_bytes() != original:
        raise Failure(f"{path} was edited meanwhile, so nothing was changed.", "Run this again.")
    replace_file(path.resolve(), edited, stat.S_IMODE(path.stat().st_mode))
