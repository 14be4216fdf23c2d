"""A git repository as the engine's source."""

import re
import time
from dataclasses import dataclass
from pathlib import Path

from ..errors import BadInput, Failure
from ..progress import Reporter
from ..system import commands

DEFAULT_BRANCH = "refs/upstream/HEAD"
REFSPECS = ("+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*", f"+HEAD:{DEFAULT_BRANCH}")
GIVE_UP_ON_STALLS = ("-c", "http.lowSpeedLimit=1000", "-c", "http.lowSpeedTime=120")


@dataclass(frozen=True)
class Commit:
    id: str
    subject: str


def is_repository(folder: Path) -> bool:
    link = folder / ".git"
    if link.is_file():  # a submodule's or worktree's link, which in an unpacked archive leads nowhere
        return (folder / link.read_text().removeprefix("gitdir:").strip()).is_dir()
    return link.is_dir() or ((folder / "HEAD").is_file() and (folder / "objects").is_dir())


class Clone:
    def __init__(self, url: str, folder: Path, reporter: Reporter) -> None:
        self.url = url
        self.folder = folder
        self.reporter = reporter
        folder.mkdir(exist_ok=True)
        for stale in (folder / ".git").glob("**/*.lock"):  # the host's lock is ours, so git was killed
            stale.unlink()
        self._git("init", "--quiet").check("Cannot make the source folder")
        self._git("config", "remote.origin.url", url).check("Cannot make the source folder")

    def newest(self, ref: str | None, release_tags: str | None, age: float, current: str | None) -> str:
        """The newest commit that `ref` allows and that is `age` seconds old."""
        self._fetch()
        before = time.time() - age if age else float("inf")
        pattern = ref if ref and re.search(r"[*?\[]", ref) else None
        if tags := self._tags(pattern or (None if ref else release_tags)):
            commit = next((commit for commit, date in tags if date <= before), None)
        elif branch := self._commit(f"refs/remotes/origin/{ref}" if ref else DEFAULT_BRANCH):
            cutoff = [f"--before={int(before)} +0000"] if age else []
            commit = self._git("rev-list", "-1", "--first-parent", *cutoff, branch).output.strip()
        elif ref and (pinned := self._commit(ref)):
            return pinned
        else:
            raise BadInput(f"{self.url} has no branch, tag or commit `{ref}`.", "Correct `engine.ref`.")
        # Waiting for commits to age must not undo a newer one that was taken by hand.
        if age and current and (not commit or self._git("merge-base", "--is-ancestor", commit, current).ok):
            return current
        if not commit:
            raise Failure(f"No commit of {self.url} is old enough yet.", "Run rebuild by hand to take the newest.")
        return commit

    def check_out(self, commit: str) -> str:
        """Returns a short name for the commit. One that was fetched before needs no network."""
        if not self._commit(commit):
            self._fetch()
        self.reporter.progress("checking out the source")
        self._git("checkout", "--quiet", "--force", "--detach", commit).check(f"Cannot check out {commit[:9]}")
        self._git("clean", "--quiet", "-ffdx").check("Cannot clean the source folder")
        tag = self._git("describe", "--tags", "--exact-match")
        return tag.output.strip() if tag.ok else commit[:9]

    def between(self, good: str, bad: str) -> list[Commit]:
        """Along the main line, oldest first, ending with `bad`."""
        if not self._commit(bad):
            self._fetch()
        if not (last := self._commit(bad) or self._commit(f"refs/remotes/origin/{bad}")):
            raise BadInput(f"The engine's repository has no branch, tag or commit `{bad}`.", "Correct --bad.")
        listing = self._git("log", "--first-parent", "--reverse", "--format=%H %s", f"{good}..{last}", "--")
        return [Commit(*each) for each in re.findall(r"^(\w{40,}) (.*)", listing.check("Cannot list commits"), re.M)]

    def _fetch(self) -> None:
        def show(line: str) -> None:
            if counts := re.search(r"Receiving objects: .*\((\d+)/(\d+)\)", line):
                self.reporter.progress("fetching the source", int(counts[1]), int(counts[2]))

        self.reporter.progress("fetching the source")
        # The whole history, which build numbers and commit ages need, but files only as they are checked out.
        sparse = [] if self.url.startswith("/") else ["--filter=blob:none"]
        fetch = ["git", "-C", str(self.folder), *GIVE_UP_ON_STALLS, "-c", "gc.autoDetach=false", "fetch"]
        fetched = commands.stream([*fetch, "--progress", "--prune", *sparse, "origin", *REFSPECS], show)
        if not fetched.ok:
            reasons = "\n".join(re.findall(r"^(?:fatal|error|ssh):.*", fetched.output, re.MULTILINE)[:4])
            raise Failure(
                f"Cannot fetch {self.url}.\n{reasons}",
                "Check `engine.source`, the host's network, and that the build account may read it.",
            )

    def _tags(self, pattern: str | None) -> list[tuple[str, int]]:
        if not pattern:
            return []
        # An annotated tag's commit comes first; for a plain tag those two fields are empty.
        layout = "--format=%(*objectname) %(*committerdate:unix) %(objectname) %(committerdate:unix)"
        listing = self._git("for-each-ref", "--sort=-version:refname", layout, f"refs/tags/{pattern}")
        return [(commit, int(date)) for commit, date in re.findall(r"^ *(\w{40,}) (\d+)", listing.output, re.M)]

    def _commit(self, ref: str) -> str | None:
        found = self._git("rev-parse", "--quiet", "--verify", f"{ref}^{{commit}}")
        return found.output.split()[-1] if found.ok else None

    def _git(self, *words: str) -> commands.Finished:
        return commands.run(["git", "-C", self.folder, *GIVE_UP_ON_STALLS, *words], timeout=3600)
