"""A model that is already on the host. The user's file and its permissions are never changed."""

import stat
import time
from contextlib import suppress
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
from .reference import BLOB, parts_of

HIDDEN_BY_THE_SANDBOX = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")
COPY_TIMEOUT = 6 * 3600


def paths_of(host: Host, source: ModelSource) -> list[Path]:
    """Return the path of each of the model's parts. Of a file that we keep, that is our own."""
    if source.keep_as and (kept := _kept_path(host, source)).exists():
        return [kept]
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


def keep(host: Host, source: ModelSource, origin: str) -> Model:
    """Give the host a link or a copy of its own, so that the original may go."""
    kept = _kept_path(host, source)
    checksum = _checksum_of(source)
    if not kept.exists():
        original = paths_of(host, source)[0]
        _verify(host, original, checksum=None)
        with new_folder(kept.parent) as staging:
            _link_or_copy(host, original, staging / kept.name)
            actual = digest_of(staging / kept.name, host.reporter)
            if actual != checksum:
                cause = f"{original} has the checksum {actual}, not {checksum}."
                raise Failure(cause, "Get the file again.")
    return Model(
        path=str(kept),
        origin=origin,
        size=kept.stat().st_size,
        identity=kept.parent.name,
        acquired_at=time.time(),
        sha256=(checksum,),
    )


def _checksum_of(source: ModelSource) -> str:
    blob = BLOB.fullmatch(source.source)
    return blob["checksum"] if blob and not source.sha256 else "".join(source.sha256).lower()


def _kept_path(host: Host, source: ModelSource) -> Path:
    """It follows from the host file alone, so the file is found again if the state is lost."""
    name = str(source.keep_as)
    return host.layout.model(fingerprint([(name, _checksum_of(source))])) / name


def _link_or_copy(host: Host, original: Path, target: Path) -> None:
    """A link takes no room, but it has the original's mode, which must let the server read it."""
    if host.setup.scope != "system" or original.stat().st_mode & stat.S_IROTH:
        with suppress(OSError):  # another file system, or another user's file
            target.hardlink_to(original.resolve())
            return
    require_space(host.layout.models, original.stat().st_size, f"a copy of {target.name}")
    host.reporter.progress(f"copying {target.name}")
    _copy_file(original, target)


def fault_of(host: Host, source: ModelSource) -> Failure | None:
    """Say why the user's files will not do, if that shows without reading them through."""
    try:
        for path in paths_of(host, source):
            _verify(host, path, checksum=None)
    except (Failure, OSError) as error:
        return as_failure(error)
    return None


def _verify(host: Host, path: Path, checksum: str | None) -> None:
    if BLOB.fullmatch(str(path)) and not path.is_file():
        fix = "Pull the model in Ollama again, or give it another source, such as hf:OWNER/REPO."
        raise Failure(f"Ollama no longer has {path}, and the host has no copy of it.", fix)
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
            _copy_file(path, staging / path.name)


def _copy_file(path: Path, target: Path) -> None:
    target.touch(0o644)  # else cp gives it the original's mode
    command: commands.Argv = ["cp", "--reflink=auto", "--", path, target]
    commands.run(command, timeout=COPY_TIMEOUT).check("Cannot copy the model")
