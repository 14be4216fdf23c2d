"""A model that is already on the host. The user's file and its permissions are never changed."""

import stat
import time
from pathlib import Path

from ..codec import fingerprint
from ..errors import Failure
from ..host import Host
from ..layout import host_path
from ..spec import ModelSource
from ..state import Model
from ..system import accounts, commands
from ..system.files import digest_of, new_folder, require_space
from .files import require_gguf, stated_checksums
from .reference import parts_of

HIDDEN_BY_THE_SANDBOX = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")


def paths_of(host: Host, source: ModelSource) -> list[Path]:
    return [Path(part) for part in parts_of(str(host_path(source.source, host.setup.home)))]


def identity_of(paths: list[Path]) -> str:
    return fingerprint([(str(p), p.stat().st_size, p.stat().st_mtime_ns) for p in paths if p.is_file()])


def adopt(host: Host, source: ModelSource) -> Model:
    paths = paths_of(host, source)
    for path, checksum in zip(paths, stated_checksums(source, paths), strict=True):
        if not path.is_file():
            raise Failure(f"There is no file {path} on the host.", "For a file on the controller, write upload:PATH.")
        require_gguf(path, str(path))
        if checksum and (actual := digest_of(path, host.reporter)) != checksum:
            raise Failure(f"{path} has the checksum {actual}, not {checksum}.")
    identity, size = identity_of(paths), sum(path.stat().st_size for path in paths)
    first, mounts = paths[0], {}
    if host.setup.scope == "system" and not all(_server_sees(host, path) for path in paths):
        folder = host.layout.model(identity)
        first = folder / first.name
        if host.supervisor.can_mount and all(map(_can_be_mounted, paths)):
            mounts = {str(folder / path.name): str(path.resolve()) for path in paths}
        if not folder.exists():
            _fill(host, folder, paths, size, mounted=bool(mounts))
    return Model(str(first), source.source, size, identity, time.time(), source.sha256, mounts)


def _server_sees(host: Host, path: Path) -> bool:
    hidden = any(each.is_relative_to(top) for each in (path, path.resolve()) for top in HIDDEN_BY_THE_SANDBOX)
    return not (hidden and host.supervisor.can_mount) and accounts.can_read(host.server_account, path)


def _can_be_mounted(path: Path) -> bool:
    """systemd mangles a mount whose path has a quote or a control character, however it is escaped."""
    written = f"{path.resolve()}{path.name}"
    return bool(path.stat().st_mode & stat.S_IROTH) and written.isprintable() and not {"'", '"'} & set(written)


def _fill(host: Host, folder: Path, paths: list[Path], size: int, mounted: bool) -> None:
    if not mounted:
        require_space(host.layout.models, size, f"a copy of {paths[0].name}")
        host.reporter.note(f"the server's account cannot read {paths[0]}, so it gets a copy")
        host.reporter.progress(f"copying {paths[0].name}")
    with new_folder(folder) as staging:
        for path in paths:
            (staging / path.name).touch(0o644)  # a mount point, or the start of a copy
            if not mounted:
                copy: commands.Argv = ["cp", "--reflink=auto", "--", path, staging / path.name]
                commands.run(copy, timeout=6 * 3600).check("Cannot copy the model")
