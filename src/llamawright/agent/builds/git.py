"""A git repository as the engine's source."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import BadInput, Failure
from ..progress import Reporter
from ..system import commands

DEFAULT_BRANCH = "refs/upstream/HEAD"
REFSPECS = (
    "+refs/heads/*:refs/remotes/origin/*",
    "+refs/tags/*:refs/tags/*",
    f"+HEAD:{DEFAULT_BRANCH}",
)
GIVE_UP_ON_STALLS = ("-c", "http.lowSpeedLimit=1000", "-c", "http.lowSpeedTime=120")
WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Setback:
    """A failure to download that may pass. git has one status for all, so its words must do."""

    sign: str
    cause: str
    fix: str
    pauses: tuple[int, ...] = (5, 15, 45)  # seconds before each further try


SETBACKS = (
    Setback(
        r"temporarily limiting|rate limit|(?:error:|HTTP) 429",
        "the server is limiting anonymous downloads",
        "Run this again in half an hour. Nothing is wrong with the host.",
        (5, 15, 45, 135),
    ),
    Setback(
        r"could not read Username",
        "the server asks for a login",
        "GitHub does so while it limits anonymous downloads, and for a repository that is private "
        "or does not exist. Check `engine.source`, or run this again in half an hour.",
    ),
    Setback(
        r"(?:error:|HTTP) 5\d\d|RPC failed; curl (?!22)|early EOF|Connection reset",
        "the server failed, or the connection broke",
        "Run this again later.",
    ),
)


@dataclass(frozen=True)
class Commit:
    id: str
    subject: str


def is_repository(folder: Path) -> bool:
    """Whether git can fetch from the folder, be it a checkout or a bare repository."""
    dot_git = folder / ".git"
    if dot_git.is_file():
        # A submodule's or worktree's link, which in an unpacked archive leads nowhere.
        linked = dot_git.read_text().removeprefix("gitdir:").strip()
        return (folder / linked).is_dir()
    if dot_git.is_dir():
        return True
    return (folder / "HEAD").is_file() and (folder / "objects").is_dir()


def _errors_in(finished: commands.Finished) -> str:
    return "\n".join(re.findall(r"^(?:fatal|error|ssh):.*", finished.output, re.MULTILINE)[:4])


class Clone:
    """The build sandbox's copy of a repository. Its folder is made if it is missing."""

    def __init__(self, url: str, folder: Path, reporter: Reporter) -> None:
        self.url = url
        self.folder = folder
        self.reporter = reporter
        folder.mkdir(exist_ok=True)
        # The host's lock is ours, so any lock here was left by a git that was killed.
        for stale in (folder / ".git").glob("**/*.lock"):
            stale.unlink()
        self._git("init", "--quiet").check("Cannot make the source folder")
        self._git("config", "remote.origin.url", url).check("Cannot make the source folder")

    def newest(
        self, ref: str | None, release_tags: Sequence[str], age: float, current: str | None
    ) -> str:
        """Fetch, and return the newest commit that `ref` allows and that is `age` seconds old.

        With no `ref`, that is a release tag's commit, or failing that the default branch's.
        """
        self._fetch()
        cutoff = time.time() - age if age else None
        branch = f"refs/remotes/origin/{ref}" if ref else DEFAULT_BRANCH
        if tags := self._tags_allowed(ref, release_tags):
            old_enough = (tagged for tagged, date in tags if cutoff is None or date <= cutoff)
            commit = next(old_enough, None)
        elif tip := self._commit(branch):
            commit = self._newest_on_main_line(tip, cutoff)
        elif ref and (pinned := self._commit(ref)):
            return pinned
        else:
            raise BadInput(
                f"{self.url} has no branch, tag or commit `{ref}`.", "Correct `engine.ref`."
            )
        # Waiting for commits to age must not undo a newer one that was taken by hand.
        if age and current and (not commit or self._is_ancestor(commit, current)):
            return current
        if not commit:
            raise Failure(
                f"No commit of {self.url} is old enough yet.",
                "Run `llamawright rebuild` to take the newest.",
            )
        return commit

    def check_out(self, commit: str) -> str:
        """Check the commit out, fetching only if it is new, and return a short name for it."""
        if not self._commit(commit):
            self._fetch()
        self.reporter.progress("checking out the source")
        words = ("checkout", "--quiet", "--force", "--detach", commit)
        checkout = self._download(lambda: self._git(*words))  # which fetches the commit's files
        checkout.check(f"Cannot check out {commit[:9]}")
        self._git("clean", "--quiet", "-ffdx").check("Cannot clean the source folder")
        tag = self._git("describe", "--tags", "--exact-match")
        return tag.output.strip() if tag.ok else commit[:9]

    def tags_of(self, commit: str) -> list[str]:
        if not self._commit(commit):
            self._fetch()
        return self._git("tag", "--points-at", commit).check("Cannot list tags").split()

    def between(self, good: str, bad: str) -> list[Commit]:
        """List the main line's commits after `good`, oldest first and ending with `bad`."""
        if not self._commit(bad):
            self._fetch()
        last = self._commit(bad) or self._commit(f"refs/remotes/origin/{bad}")
        if not last:
            raise BadInput(
                f"The engine's repository has no branch, tag or commit `{bad}`.", "Correct --bad."
            )
        span = f"{good}..{last}"
        log = self._git("log", "--first-parent", "--reverse", "--format=%H %s", span, "--")
        listing = log.check("Cannot list commits")
        rows = re.findall(r"^(\w{40,}) (.*)", listing, re.MULTILINE)
        return [Commit(commit, subject) for commit, subject in rows]

    def _fetch(self) -> None:
        def show(line: str) -> None:
            if counts := re.search(r"Receiving objects: .*\((\d+)/(\d+)\)", line):
                self.reporter.progress("fetching the source", int(counts[1]), int(counts[2]))

        self.reporter.progress("fetching the source")
        # Build numbers and commit ages need the whole history, but files can wait for a checkout.
        sparse = [] if self.url.startswith("/") else ["--filter=blob:none"]
        git = ["git", "-C", str(self.folder), *GIVE_UP_ON_STALLS, "-c", "gc.autoDetach=false"]
        fetch = ["fetch", "--progress", "--prune", *sparse, "origin", *REFSPECS]
        fetched = self._download(lambda: commands.stream([*git, *fetch], show))
        if not fetched.ok:
            raise Failure(
                f"Cannot fetch {self.url}.\n{_errors_in(fetched)}",
                "Check `engine.source`, the host's network, "
                "and that the build account may read it.",
            )

    def _download(self, run: Callable[[], commands.Finished]) -> commands.Finished:
        """Run git until it succeeds, or fails in a way that waiting would not mend."""
        tries = 0
        while not (finished := run()).ok:
            setback = next((s for s in SETBACKS if re.search(s.sign, finished.output)), None)
            if setback is None:
                break
            if tries >= len(setback.pauses):
                cause = f"Cannot fetch {self.url}: {setback.cause}.\n{_errors_in(finished)}"
                raise Failure(cause, setback.fix)
            pause = setback.pauses[tries]
            self.reporter.note(f"{setback.cause}, so the source is fetched again in {pause} s")
            time.sleep(pause)
            tries += 1
        return finished

    def _tags_allowed(self, ref: str | None, release_tags: Sequence[str]) -> list[tuple[str, int]]:
        """List the tags that `ref` matches if it is a pattern, or the releases if there is none.

        Each series of releases takes over where the one before it ends.
        """
        if ref:
            return self._tags(ref) if WILDCARD.search(ref) else []
        tags: list[tuple[str, int]] = []
        for pattern in release_tags:
            end = max((date for _, date in tags), default=0)
            later = [(commit, date) for commit, date in self._tags(pattern) if date > end]
            tags = later + tags
        return tags

    def _tags(self, pattern: str) -> list[tuple[str, int]]:
        """List each matching tag's commit and its date, highest version first."""
        # An annotated tag's commit comes first; for a plain tag those two fields are empty.
        annotated = "%(*objectname) %(*committerdate:unix)"
        plain = "%(objectname) %(committerdate:unix)"
        layout = f"--format={annotated} {plain}"
        listing = self._git(
            "for-each-ref", "--sort=-version:refname", layout, f"refs/tags/{pattern}"
        )
        rows = re.findall(r"^ *(\w{40,}) (\d+)", listing.output, re.MULTILINE)
        return [(commit, int(date)) for commit, date in rows]

    def _newest_on_main_line(self, tip: str, cutoff: float | None) -> str:
        """Return the last commit up to `tip` made by the cutoff, or nothing if there is none."""
        before = [] if cutoff is None else [f"--before={int(cutoff)} +0000"]
        return self._git("rev-list", "-1", "--first-parent", *before, tip).output.strip()

    def _is_ancestor(self, older: str, newer: str) -> bool:
        return self._git("merge-base", "--is-ancestor", older, newer).ok

    def _commit(self, ref: str) -> str | None:
        """Resolve `ref` to a commit's id, if the clone has it."""
        parsed = self._git("rev-parse", "--quiet", "--verify", f"{ref}^{{commit}}")
        return parsed.output.split()[-1] if parsed.ok else None

    def _git(self, *words: str) -> commands.Finished:
        return commands.run(["git", "-C", self.folder, *GIVE_UP_ON_STALLS, *words], timeout=3600)
