"""The engine's source, whether a git repository, a plain folder or an archive."""

import os
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from ..engines import engine_named
from ..errors import BadInput, Failure
from ..host import Host
from ..spec import EngineSpec
from ..store.codec import fingerprint
from ..store.layout import host_path
from ..system.download import Remote, download, shown
from ..system.files import read_text, remove
from . import pip
from .git import Clone, Commit, is_repository
from .sandbox import in_build_sandbox

# An archive wraps its content in one folder, and a Python package has the engine under vendor/.
USUAL_PLACES = ["ggml/..", "*/ggml/..", "vendor/*/ggml/..", "*/vendor/*/ggml/..", "", "*"]


def unpack(archive: Path, target: Path) -> None:
    try:
        for name, mode, content in _files(archive):
            path = PurePosixPath(name)
            if path.is_absolute() or ".." in path.parts:
                raise Failure(
                    f"The archive holds {name!r}, which lies outside its folder.",
                    "Use another source.",
                )
            if ".git" not in path.parts:
                write_file(target / path, content, mode)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise Failure(
            f"The source is not a tar or zip archive: {error}", "Correct `engine.source`."
        ) from None


def write_file(path: Path, content: IO[bytes], mode: int) -> None:
    """Write one file, keeping of its mode only whether it is executable."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with content, path.open("wb") as file:
        shutil.copyfileobj(content, file)
    path.chmod(0o755 if mode & stat.S_IXUSR else 0o644)


def _files(archive: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Yield the name, mode and content of each file in a tar or zip archive."""
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.isfile() and (content := tar.extractfile(member)):
                    yield member.name, member.mode, content
    else:
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    mode = entry.external_attr >> 16  # Unix's mode is the upper half
                    yield entry.filename, mode, zipped.open(entry)


@dataclass(frozen=True)
class Tree:
    """One revision on disk: the folder that CMake is given, and the revision's short name."""

    folder: Path
    label: str


class Source:
    def __init__(self, host: Host, spec: EngineSpec) -> None:
        self.host = host
        self.spec = spec
        self.engine = engine_named(spec.name)
        self.location = spec.source or self.engine.upstream
        if self.location.startswith(("/", "~")):
            self.location = str(host_path(self.location, host.setup.home))
        self.folder = host.layout.work / "source"

    @property
    def title(self) -> str:
        return shown(self.location) if self.location.startswith("http") else self.location

    @property
    def needs_pip(self) -> bool:
        return bool(pip.REQUIREMENT.fullmatch(self.location))

    def only_revision(self) -> str | None:
        """Return the one revision of an archive or a plain folder, or None for a repository."""
        if self.spec.sha256:
            return self.spec.sha256.lower()
        path = Path(self.location)
        if not path.is_absolute() or is_repository(path):
            return None
        if not path.is_dir():
            raise BadInput(
                f"The engine's source {path} is not a folder on the host.",
                "Correct `engine.source`.",
            )
        return _fingerprint_of_folder(path)

    def newest(self, age: float = 0, current: str | None = None) -> str:
        """Return the newest revision allowed. In a repository, it must be `age` seconds old."""
        if revision := self.only_revision():
            return revision

        def ask_git() -> str:
            return self._clone().newest(self.spec.ref, self.engine.release_tags, age, current)

        return in_build_sandbox(self.host, str, ask_git)

    def first_commit(self) -> str:
        """Choose where a new source begins: as a timer would, unless all its commits are young."""
        if age := self.host.spec.rebuild.commit_age:
            with suppress(Failure):  # any other fault shows again
                return self.newest(age)
        return self.newest()

    def tags_of(self, commit: str) -> list[str]:
        if self.only_revision():
            return []
        return in_build_sandbox(self.host, list[str], lambda: self._clone().tags_of(commit))

    def between(self, good: str, bad: str) -> list[Commit]:
        """List the commits after `good`, oldest first and ending with `bad`."""
        if self.only_revision():
            raise BadInput(
                f"{self.title} has no history to search.",
                "Use a git repository as `engine.source`.",
            )
        return in_build_sandbox(self.host, list[Commit], lambda: self._clone().between(good, bad))

    def lay_out(self, commit: str) -> Tree:
        """Put that revision in the build sandbox. Call this as the build account."""
        if self.only_revision() is None:
            label = self._clone().check_out(commit)
        else:
            label = self.location.rpartition("==")[2] if self.needs_pip else commit[:9]
            self._copy_in(commit)
        return Tree(self._engine_folder(), label)

    @property
    def _marker(self) -> Path:
        """The file that says what the folder holds: a clone's location, or a copy's revision."""
        return self.folder.with_suffix(".origin")

    def _clone(self) -> Clone:
        if read_text(self._marker) != self.location:
            self._swap_with_parked()
        return Clone(self.location, self.folder, self.host.reporter)

    def _swap_with_parked(self) -> None:
        """Set the folder aside, and bring back this location's clone if that was set aside before.

        One source is kept, so that trying the other engine costs the first no download.
        """
        parked = self.folder.with_name("parked")
        leaving = read_text(self._marker)
        kept = parked / fingerprint(leaving) if leaving else None
        remove(self._marker)
        parked.mkdir(exist_ok=True)
        if kept and self.folder.exists():
            remove(kept)
            self.folder.rename(kept)
        remove(self.folder)
        others = [folder for folder in parked.iterdir() if folder != kept]
        for folder in others:
            if folder.name == fingerprint(self.location):
                folder.rename(self.folder)
            else:
                remove(folder)
        self._marker.write_text(self.location)

    def _copy_in(self, revision: str) -> None:
        """Fill the folder from an archive or a plain folder, unless it holds that revision."""
        if read_text(self._marker) == revision:
            return
        remove(self._marker)
        remove(self.folder)
        if self.spec.sha256:
            self._unpack_archive(self.spec.sha256)
        else:
            self._copy_folder()
        self._marker.write_text(revision)

    def _copy_folder(self) -> None:
        self.host.reporter.progress("copying the source")
        without_git = shutil.ignore_patterns(".git")
        shutil.copytree(self.location, self.folder, symlinks=True, ignore=without_git)
        # A read-only original must not make a copy that cannot be removed.
        for folder, _, _ in os.walk(self.folder):
            Path(folder).chmod(0o755)

    def _unpack_archive(self, sha256: str) -> None:
        reporter = self.host.reporter
        archive = self.host.layout.work / "archives" / sha256.lower()
        if not archive.exists():
            download(self._remote(sha256), archive, reporter)
        reporter.progress("unpacking the source")
        unpack(archive, self.folder)

    def _remote(self, sha256: str) -> Remote:
        if self.needs_pip:
            return pip.find_sdist(self.location, sha256, self.host.layout.work, self.host.reporter)
        url = Path(self.location).as_uri() if self.location.startswith("/") else self.location
        return Remote(url, "the engine's source", sha256=sha256)

    def _engine_folder(self) -> Path:
        """Find the folder that has the engine's CMakeLists.txt."""
        if wanted := self.spec.subdirectory:
            patterns = [wanted, f"*/{wanted}"]
        else:
            patterns = [f"*/vendor/{self.engine.name}", *USUAL_PLACES]
        for pattern in patterns:
            projects = sorted(self.folder.glob(str(Path(pattern, "CMakeLists.txt"))))
            if projects:
                return Path(os.path.normpath(projects[0].parent))
        raise BadInput(
            f"{self.title} has no CMakeLists.txt.",
            "Correct `engine.source` or `engine.subdirectory`.",
        )


def _fingerprint_of_folder(folder: Path) -> str:
    """Hash the name, size and time of each file in the folder."""
    files = []
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            status = path.stat()
            files.append((str(path), status.st_size, status.st_mtime_ns))
    return fingerprint(files)
