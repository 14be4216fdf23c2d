"""The engine's source, whether a git repository, a plain folder or an archive."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from ..codec import fingerprint
from ..engines import engine_named
from ..errors import BadInput
from ..host import Host
from ..layout import host_path
from ..spec import EngineSpec
from ..system.download import Remote, download, shown
from ..system.files import read_text, remove
from . import pip
from .git import Clone, Commit, is_repository
from .unpack import unpack
from .workshop import in_workshop

# An archive wraps its content in one folder, and a Python package keeps the engine under vendor/.
USUAL_PLACES = ["ggml/..", "*/ggml/..", "vendor/*/ggml/..", "*/vendor/*/ggml/..", "", "*"]


@dataclass(frozen=True)
class Tree:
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
        """An archive or a plain folder has no history to choose from."""
        if self.spec.sha256:
            return self.spec.sha256.lower()
        path = Path(self.location)
        if not path.is_absolute() or is_repository(path):
            return None
        if not path.is_dir():
            raise BadInput(f"The engine's source {path} is not a folder on the host.", "Correct `engine.source`.")
        files = [(str(file), file.stat()) for file in sorted(path.rglob("*")) if file.is_file()]
        return fingerprint([(name, status.st_size, status.st_mtime_ns) for name, status in files])

    def newest(self, age: float = 0, current: str | None = None) -> str:
        return self.only_revision() or in_workshop(
            self.host, str, lambda: self._clone().newest(self.spec.ref, self.engine.release_tags, age, current)
        )

    def between(self, good: str, bad: str) -> list[Commit]:
        if self.only_revision():
            raise BadInput(f"{self.title} has no history to search.", "Use a git repository as `engine.source`.")
        return in_workshop(self.host, list[Commit], lambda: self._clone().between(good, bad))

    def lay_out(self, commit: str) -> Tree:
        """Put that revision in the workshop. Call this as the build account."""
        if self.only_revision() is None:
            label = self._clone().check_out(commit)
        else:
            label = self.location.rpartition("==")[2] if self.needs_pip else commit[:9]
            if read_text(self._marker) != commit:
                self._clear()
                self._copy_in()
                self._marker.write_text(commit)
        return Tree(self._engine_folder(), label)

    @property
    def _marker(self) -> Path:
        return self.folder.with_suffix(".origin")

    def _clear(self) -> None:
        remove(self._marker)
        remove(self.folder)

    def _swap_with_parked(self) -> None:
        """The clone before this one is kept, so that trying the other engine costs the first no download."""
        parked, leaving = self.folder.with_name("parked"), read_text(self._marker)
        remove(self._marker)
        parked.mkdir(exist_ok=True)
        kept = parked / fingerprint(leaving)
        if leaving and self.folder.exists():
            remove(kept)
            self.folder.rename(kept)
        remove(self.folder)
        for old in (each for each in list(parked.iterdir()) if each != kept or not leaving):
            old.rename(self.folder) if old.name == fingerprint(self.location) else remove(old)
        self._marker.write_text(self.location)

    def _clone(self) -> Clone:
        if read_text(self._marker) != self.location:
            self._swap_with_parked()
        return Clone(self.location, self.folder, self.host.reporter)

    def _copy_in(self) -> None:
        reporter, work = self.host.reporter, self.host.layout.work
        if not self.spec.sha256:
            reporter.progress("copying the source")
            shutil.copytree(self.location, self.folder, symlinks=True, ignore=shutil.ignore_patterns(".git"))
            for folder, _, _ in os.walk(self.folder):
                Path(folder).chmod(0o755)  # a read-only original must not make a copy that cannot be removed
            return
        archive = work / "archives" / self.spec.sha256.lower()
        if not archive.exists():
            download(self._remote(self.spec.sha256), archive, reporter)
        reporter.progress("unpacking the source")
        unpack(archive, self.folder)

    def _remote(self, sha256: str) -> Remote:
        if self.needs_pip:
            return pip.find_sdist(self.location, sha256, self.host.layout.work, self.host.reporter)
        url = Path(self.location).as_uri() if self.location.startswith("/") else self.location
        return Remote(url, "the engine's source", sha256=sha256)

    def _engine_folder(self) -> Path:
        wanted = self.spec.subdirectory
        patterns = [wanted, f"*/{wanted}"] if wanted else [f"*/vendor/{self.engine.name}", *USUAL_PLACES]
        for pattern in patterns:
            for project in sorted(self.folder.glob(str(Path(pattern, "CMakeLists.txt")))):
                return Path(os.path.normpath(project.parent))
        raise BadInput(f"{self.title} has no CMakeLists.txt.", "Correct `engine.source` or `engine.subdirectory`.")
