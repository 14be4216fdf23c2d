"""The build account's folder, and the conditions under which it works there."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TypeVar

from ..host import Host
from ..store.codec import fingerprint
from ..system import accounts, priority
from ..system.files import read_text, remove, replace_file

SYSTEM_CACHE = Path("/var/cache/llamawright")
LARGEST = "2G"
T = TypeVar("T")
# The host file names the repository, whoever owns it. Git takes this setting only from a file.
GIT_CONFIG = "[include]\npath = /etc/gitconfig\n[safe]\ndirectory = *\n"


def join(host: Host) -> Path:
    """Return the shared cache, or the root's own where there can be no other."""
    own = host.layout.work / "ccache"
    common = _folder(host)
    marker = _marker(host)
    try:
        (common / "ccache").mkdir(parents=True, exist_ok=True)
        if builder := host.build_account:
            os.chown(common / "ccache", builder.pw_uid, builder.pw_gid)
        if not marker.exists():
            marker.parent.mkdir(exist_ok=True)
            replace_file(marker, str(host.layout.root))
    except OSError:
        return own
    return common / "ccache"


def use(cache: Path, build_sandbox: Path) -> None:
    """Point this process's compilers at the cache, in a way that hides which root they are in."""
    if cache != build_sandbox / "ccache":
        remove(build_sandbox / "ccache")
    os.environ.setdefault("CCACHE_DIR", str(cache))
    os.environ.setdefault("CCACHE_MAXSIZE", LARGEST)
    os.environ.update(
        CCACHE_TEMPDIR=str(build_sandbox / "tmp"),
        CCACHE_BASEDIR=str(build_sandbox),
        CCACHE_NOHASHDIR="1",
        CCACHE_SLOPPINESS="pch_defines,time_macros,include_file_mtime,include_file_ctime",
    )


def leave(host: Host) -> None:
    """Remove the cache, unless another root still uses it."""
    common = _folder(host)
    with suppress(OSError):
        remove(_marker(host))
        roots = [Path(read_text(marker)) for marker in common.glob("roots/*")]
        if any((root / "work").exists() for root in roots):
            return
        remove(common / "ccache")
        remove(common / "roots")
        common.rmdir()


def _folder(host: Host) -> Path:
    if host.setup.scope == "system":
        return SYSTEM_CACHE
    caches = host.setup.environment.get("XDG_CACHE_HOME") or Path(host.setup.home) / ".cache"
    return Path(caches) / "llamawright"


def _marker(host: Host) -> Path:
    return _folder(host) / "roots" / fingerprint(str(host.layout.root))


def in_build_sandbox(
    host: Host, returns: type[T], work: Callable[[], T], yielding: bool = False
) -> T:
    """Run `work` as the build account, in its folder, and behind the server for CPU and memory.

    Anything that runs upstream's code must go through here. What takes minutes is `yielding`: it
    then gets next to nothing while a server works.
    """
    account = host.build_account
    folder = host.layout.work
    cache = join(host) if yielding else None

    def prepare_and_work() -> T:
        if yielding or host.state.incumbents():  # or else a first answer is waiting for it
            priority.lower_for_good()
        if account:
            os.environ["HOME"] = str(folder)
        if not host.shares_the_sandbox:
            _tidy(folder)
        _enter(folder)
        if cache:
            use(cache, folder)
        return work()

    with _yielding(host) if yielding and not host.shares_the_sandbox else nullcontext():
        return accounts.run_as(account, returns, prepare_and_work)


@contextmanager
def shared(host: Host) -> Iterator[None]:
    """Let two processes work in a sandbox that has been entered before, and yield as one."""
    host.shares_the_sandbox = True
    try:
        with _yielding(host):
            yield
    finally:
        host.shares_the_sandbox = False


def _yielding(host: Host) -> AbstractContextManager[None]:
    has_a_server_to_spare = host.is_detached and host.state.incumbents()
    return host.supervisor.yielding() if has_a_server_to_spare else nullcontext()


def _tidy(folder: Path) -> None:
    remove(folder / "tmp")
    (folder / "tmp").mkdir()
    (folder / "gitconfig").write_text(GIT_CONFIG)


def _enter(folder: Path) -> None:
    """Move into the folder, and point the build tools' caches and scratch files at it."""
    os.environ.update(
        TMPDIR=str(folder / "tmp"),
        XDG_CACHE_HOME=str(folder / "cache"),
        # An archive must not take on an outer checkout's commit.
        GIT_CEILING_DIRECTORIES=str(folder),
        GIT_CONFIG_SYSTEM=str(folder / "gitconfig"),
        GIT_TERMINAL_PROMPT="0",
        PYTHONDONTWRITEBYTECODE="1",
    )
    os.chdir(folder)
