"""The unprivileged accounts that compile and serve, and running code as one of them."""

import json
import os
import pwd
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, NoReturn, TypeVar

from ..errors import Failure, as_failure, restore_failure
from ..spec import Scope
from ..store import codec
from . import commands
from .files import CHUNK

SERVER_ACCOUNT = "llamawright"
BUILD_ACCOUNT = "llamawright-build"
DOOR_ACCOUNT = "llamawright-door"
ACCOUNTS = (SERVER_ACCOUNT, BUILD_ACCOUNT)  # those that every host has
COMMENT = "llamawright service account"

Account = pwd.struct_passwd | None  # None is whoever runs the agent
T = TypeVar("T")


def find(name: str) -> Account:
    try:
        return pwd.getpwnam(name)
    except KeyError:
        return None


def with_id(uid: int, group: int | None = None) -> Account:
    """Return the account with that uid, or None for our own.

    A uid that has no name, as in a container, stands for its own name and group.
    """
    if uid == os.geteuid():
        return None
    try:
        known = pwd.getpwuid(uid)
    except KeyError:
        name = str(uid)
        usual_group = uid
    else:
        name = known.pw_name
        usual_group = known.pw_gid
    gid = usual_group if group is None else group
    return pwd.struct_passwd((name, "", uid, gid, "", "/", ""))


def for_scope(name: str, scope: Scope) -> Account:
    """Return that account for a system installation, and None for a user's, which has none."""
    if scope != "system":
        return None
    account = find(name)
    if account is None:
        raise Failure(
            f"The account {name} does not exist.",
            "Run `llamawright provision`, with its `toolchain` step.",
        )
    return account


def create(name: str) -> None:
    useradd = ["useradd", "--system", "--user-group"]
    no_home = ["--no-create-home", "--home-dir", "/nonexistent"]
    no_login = ["--shell", "/usr/sbin/nologin"]
    made = commands.run([*useradd, *no_home, *no_login, "--comment", COMMENT, name])
    made.check(f"Cannot make the account {name}")


def delete_if_ours(name: str) -> None:
    account = find(name)
    if account and account.pw_gecos == COMMENT:
        # userdel refuses while another installation's server is running.
        commands.run(["userdel", name])


def become(account: Account) -> None:
    if account:
        os.initgroups(account.pw_name, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)


def be_first_to_go() -> None:
    """Ask the kernel to kill this process, and not a server, when memory runs out."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


class Worker(Generic[T]):
    """A child process that runs `work` as that account.

    The answer comes back as JSON, since the child is not trusted.
    """

    def __init__(self, account: Account, returns: type[T], work: Callable[[], T]) -> None:
        self._returns = returns
        self._reading, writing = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            os.close(self._reading)
            _answer_and_exit(account, work, writing)
        os.close(writing)

    def result(self) -> T:
        with os.fdopen(self._reading) as pipe:
            text = pipe.read()
        _, wait_status = os.waitpid(self._pid, 0)
        if status := os.waitstatus_to_exitcode(wait_status):
            cause = f"A worker process {commands.ending(status)}."
            raise Failure(cause, "Run the same command again.")
        answer = json.loads(text)
        if "failure" in answer:
            raise restore_failure(answer["failure"])
        return codec.decode(self._returns, answer["value"])


def run_as(account: Account, returns: type[T], work: Callable[[], T]) -> T:
    """Run `work` as that account, in a child process, and return its answer."""
    return Worker(account, returns, work).result()


def _answer_and_exit(account: Account, work: Callable[[], Any], descriptor: int) -> NoReturn:
    """Write the child's answer. Whatever happens, it never returns into its parent's code."""
    status = 1
    try:
        answer = _answer_of(account, work)
        with os.fdopen(descriptor, "w") as pipe:
            pipe.write(codec.dumps(answer))
        status = 0
    finally:
        os._exit(status)


def _answer_of(account: Account, work: Callable[[], Any]) -> dict[str, Any]:
    try:
        be_first_to_go()
        become(account)
        return {"value": work()}
    except Exception as error:
        return {"failure": as_failure(error).record()}


def can_read(account: Account, path: Path) -> bool:
    return run_as(account, bool, lambda: os.access(path, os.R_OK))


def take_file(account: Account, source: Path, target: Path, mode: int) -> None:
    """Copy a file that `account` made, refusing a link to somebody else's file."""
    descriptor = os.open(source, os.O_RDONLY | os.O_NONBLOCK)  # a named pipe must not hang it
    with os.fdopen(descriptor, "rb") as reader:
        status = os.fstat(reader.fileno())
        is_theirs = account is None or status.st_uid == account.pw_uid
        if not stat.S_ISREG(status.st_mode) or not is_theirs:
            raise Failure(f"{source} is not a file that the build made.")
        with target.open("wb") as writer:
            shutil.copyfileobj(reader, writer, CHUNK)
    target.chmod(mode)
