"""The build account's folder, and the conditions under which it works there."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ..host import Host
from ..system import accounts, commands
from ..system.files import remove

T = TypeVar("T")

# The host file names the repository, whoever owns it. Git takes this setting only from a file.
GIT_CONFIG = "[include]\npath = /etc/gitconfig\n[safe]\ndirectory = *\n"


def in_workshop(host: Host, returns: type[T], work: Callable[[], T]) -> T:
    """Run `work` as the build account, in its folder, and behind the server for CPU and memory.

    Anything that runs upstream's code must go through here.
    """
    account = host.build_account
    folder = host.layout.work

    def prepare_and_work() -> T:
        _lower_priority()
        if account:
            os.environ["HOME"] = str(folder)
        _enter(folder)
        return work()

    return accounts.run_as(account, returns, prepare_and_work)


def _lower_priority() -> None:
    os.nice(19)
    commands.run(["ionice", "-c", "3", "-p", str(os.getpid())])


def _enter(folder: Path) -> None:
    """Move into the folder, and point the build tools' caches and scratch files at it."""
    scratch = folder / "tmp"
    remove(scratch)
    scratch.mkdir()
    git_config = folder / "gitconfig"
    git_config.write_text(GIT_CONFIG)
    os.environ.setdefault("CCACHE_DIR", str(folder / "ccache"))
    os.environ.update(
        TMPDIR=str(scratch),
        XDG_CACHE_HOME=str(folder / "cache"),
        CCACHE_TEMPDIR=str(scratch),
        CCACHE_BASEDIR=str(folder),
        CCACHE_NOHASHDIR="1",
        CCACHE_SLOPPINESS="pch_defines,time_macros,include_file_mtime,include_file_ctime",
        # An archive must not take on an outer checkout's commit.
        GIT_CEILING_DIRECTORIES=str(folder),
        GIT_CONFIG_SYSTEM=str(git_config),
        GIT_TERMINAL_PROMPT="0",
        PYTHONDONTWRITEBYTECODE="1",
    )
    os.chdir(folder)
