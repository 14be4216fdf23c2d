"""A model that is already on the host. The user's file and its permissions are never changed."""

import stat
import time
from pathlib import Path

from ..errors import Failure, as_failure
from ..host import Host
from ..spec import ModelSource
from ..store.codec import fingerprint
from ..store.layout import host_path
from ..store.state import Model
from ..system import accounts, commands
from ..system.files import digest_of, new_folder, require_space
from .files import require_gguf, stated_checksums
from .reference import parts_of

HIDDEN_BY_THE_SANDBOX = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")
COPY_TIMEOUT = 6 * 3600


def paths_of(host: Host, source: ModelSource) -> list[Path]:
    """Return the path of each of the model's parts."""
    path = host_path(source.source, host.setup.home)
    return [Path(part) for part in parts_of(str(path))]


def identity_of(paths: list[Path]) -> str:
    """Fingerprint the files that exist, by path, size and time of change, without reading them."""
    stamps = []
    for path in paths:
        if path.is_file():
            status = path.stat()
            stamps.append((str(path), status.st_size, status.st_mtime_ns))
    return fingerprint(stamps)


def adopt(host: Host, source: ModelSource) -> Model:
    """Check the user's files, and let the server read them: in place, mounted or as a copy."""
    paths = paths_of(host, source)
    for path, checksum in zip(paths, stated_checksums(source, paths), strict=True):
        _verify(host, path, checksum)
    identity = identity_of(paths)
    size = sum(path.stat().st_size for path in paths)
    first_part = paths[0]
    mounts = {}
    if host.setup.scope == "system" and not all(_server_sees(host, path) for path in paths):
        folder = host.layout.model(identity)
        first_part = folder / first_part.name
        if host.supervisor.can_mount and all(_can_be_mounted(path) for path in paths):
            mounts = {str(folder / path.name): str(path.resolve()) for path in paths}
        if not folder.exists():
            if mounts:
                _make_mount_points(folder, paths)
            else:
                note = f"the server's account cannot read {paths[0]}, so it gets a copy"
                host.reporter.note(note)
                copy(host, folder, paths, size)
    return Model(
        path=str(first_part),
        origin=source.source,
        size=size,
        identity=identity,
        acquired_at=time.time(),
        sha256=source.sha256,
        mounts=mounts,
    )


def fault_of(host: Host, source: ModelSource) -> Failure | None:
    """Say why the user's files will not do, if that shows without reading them through."""
    try:
        for path in paths_of(host, source):
            _verify(host, path, checksum=None)
    except (Failure, OSError) as error:
        return as_failure(error)
    return None


def _verify(host: Host, path: Path, checksum: str | None) -> None:
    if not path.is_file():
        raise Failure(
            f"There is no file {path} on the host.",
            "For a file on the controller, write upload:PATH.",
        )
    require_gguf(path, str(path))
    if checksum:
        actual = digest_of(path, host.reporter)
        if actual != checksum:
            raise Failure(f"{path} has the checksum {actual}, not {checksum}.")


def _server_sees(host: Host, path: Path) -> bool:
    hidden = _is_hidden_by_the_sandbox(path) or _is_hidden_by_the_sandbox(path.resolve())
    if hidden and host.supervisor.can_mount:
        return False
    return accounts.can_read(host.server_account, path)


def _is_hidden_by_the_sandbox(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in HIDDEN_BY_THE_SANDBOX)


def _can_be_mounted(path: Path) -> bool:
    """Whether anyone may read the file, and systemd can mount it.

    systemd mangles a mount whose path has a quote or a control character, however it is escaped.
    """
    world_readable = bool(path.stat().st_mode & stat.S_IROTH)
    written = f"{path.resolve()}{path.name}"
    has_quote = "'" in written or '"' in written
    return world_readable and written.isprintable() and not has_quote


def _make_mount_points(folder: Path, paths: list[Path]) -> None:
    with new_folder(folder) as staging:
        for path in paths:
            (staging / path.name).touch(0o644)


def copy(host: Host, folder: Path, paths: list[Path], size: int) -> None:
    require_space(host.layout.models, size, f"a copy of {paths[0].name}")
    host.reporter.progress(f"copying {paths[0].name}")
    with new_folder(folder) as staging:
        for path in paths:
            target = staging / path.name
            target.touch(0o644)  # else cp gives it the original's mode
            command: commands.Argv = ["cp", "--reflink=auto", "--", path, target]
            commands.run(command, timeout=COPY_TIMEOUT).check("Cannot copy the model")
