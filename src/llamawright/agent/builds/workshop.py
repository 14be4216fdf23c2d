"""The build account's folder, and the conditions under which it works there."""

import os
from collections.abc import Callable
from typing import TypeVar

from ..host import Host
from ..system import accounts, commands
from ..system.files import remove

T = TypeVar("T")

# The host file names the repository, whoever owns it. Git takes this setting only from a file.
GIT_CONFIG = "[include]\npath = /etc/gitconfig\n[safe]\ndirectory = *\n"


def in_workshop(host: Host, returns: type[T], work: Callable[[], T]) -> T:
    """Anything that runs upstream's code runs here: unprivileged, and behind the server for CPU and memory."""
    account, folder = host.build_account, host.layout.work

    def prepared() -> T:
        os.nice(19)
        commands.run(["ionice", "-c", "3", "-p", str(os.getpid())])
        remove(folder / "tmp")
        (folder / "tmp").mkdir()
        (folder / "gitconfig").write_text(GIT_CONFIG)
        if account:
            os.environ["HOME"] = str(folder)
        os.environ.setdefault("CCACHE_DIR", str(folder / "ccache"))
        os.environ.update(
            TMPDIR=str(folder / "tmp"),
            XDG_CACHE_HOME=str(folder / "cache"),
            CCACHE_TEMPDIR=str(folder / "tmp"),
            CCACHE_BASEDIR=str(folder),
            CCACHE_NOHASHDIR="1",
            CCACHE_SLOPPINESS="pch_defines,time_macros,include_file_mtime,include_file_ctime",
            GIT_CEILING_DIRECTORIES=str(folder),  # an archive must not take on an outer checkout's commit
            GIT_CONFIG_SYSTEM=str(folder / "gitconfig"),
            GIT_TERMINAL_PROMPT="0",
            PYTHONDONTWRITEBYTECODE="1",
        )
        os.chdir(folder)
        return work()

    return accounts.run_as(account, returns, prepared)
