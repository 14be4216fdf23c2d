"""The build account's folder, and the conditions under which it works there."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TypeVar

from ..host import Host
from ..system import accounts, priority
from ..system.files import remove
from . import compiler_cache

T = TypeVar("T")

# The host file names the repository, whoever owns it. Git takes this setting only from a file.
GIT_CONFIG = "[include]\npath = /etc/gitconfig\n[safe]\ndirectory = *\n"


def in_workshop(host: Host, returns: type[T], work: Callable[[], T], yielding: bool = False) -> T:
    """Run `work` as the build account, in its folder, and behind the server for CPU and memory.

    Anything that runs upstream's code must go through here. What takes minutes is `yielding`: it
    then gets next to nothing while a server works.
    """
    account = host.build_account
    folder = host.layout.work
    cache = compiler_cache.join(host) if yielding else None

    def prepare_and_work() -> T:
        priority.lower_for_good()
        if account:
            os.environ["HOME"] = str(folder)
        _enter(folder)
        if cache:
            compiler_cache.use(cache, folder)
        return work()

    has_a_server_to_spare = yielding and host.is_detached and host.state.incumbents()
    with host.supervisor.yielding() if has_a_server_to_spare else nullcontext():
        return accounts.run_as(account, returns, prepare_and_work)


def _enter(folder: Path) -> None:
    """Move into the folder, and point the build tools' caches and scratch files at it."""
    scratch = folder / "tmp"
    remove(scratch)
    scratch.mkdir()
    git_config = folder / "gitconfig"
    git_config.write_text(GIT_CONFIG)
    os.environ.update(
        TMPDIR=str(scratch),
        XDG_CACHE_HOME=str(folder / "cache"),
        # An archive must not take on an outer checkout's commit.
        GIT_CEILING_DIRECTORIES=str(folder),
        GIT_CONFIG_SYSTEM=str(git_config),
        GIT_TERMINAL_PROMPT="0",
        PYTHONDONTWRITEBYTECODE="1",
    )
    os.chdir(folder)
