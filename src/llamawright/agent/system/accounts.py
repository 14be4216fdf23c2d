"""The unprivileged accounts that compile and serve, and running code as one of them."""

import json
import os
import pwd
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from .. import codec
from ..errors import Failure, as_failure, restore_failure
from ..spec import Scope
from . import commands
from .files import CHUNK

SERVER_ACCOUNT = "llamawright"
BUILD_ACCOUNT = "llamawright-build"
ACCOUNTS = (SERVER_ACCOUNT, BUILD_ACCOUNT)
COMMENT = "llamawright service account"

Account = pwd.struct_passwd | None  # None is whoever runs the agent
T = TypeVar("T")


def find(name: str) -> Account:
    try:
        return pwd.getpwnam(name)
    except KeyError:
        return None


def with_id(uid: int, group: int | None = None) -> Account:
    """One that has no name, as in a container, is nobody's in particular."""
    if uid == os.geteuid():
        return None
    try:
        name, usual_group = (known := pwd.getpwuid(uid)).pw_name, known.pw_gid
    except KeyError:
        name, usual_group = str(uid), uid
    return pwd.struct_passwd((name, "", uid, usual_group if group is None else group, "", "/", ""))


def for_scope(name: str, scope: Scope) -> Account:
    account = find(name) if scope == "system" else None
    if scope == "system" and account is None:
        raise Failure(f"The account {name} does not exist.", "Run provision, with its `toolchain` step.")
    return account


def create(name: str) -> None:
    commands.run(
        [
            *("useradd", "--system", "--user-group", "--no-create-home", "--home-dir", "/nonexistent"),
            *("--shell", "/usr/sbin/nologin", "--comment", COMMENT, name),
        ]
    ).check(f"Cannot make the account {name}")


def delete_if_ours(name: str) -> None:
    account = find(name)
    if account and account.pw_gecos == COMMENT:
        commands.run(["userdel", name])  # which refuses while another installation's server is running


def become(account: Account) -> None:
    if account:
        os.initgroups(account.pw_name, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)


def be_first_to_go() -> None:
    """When memory runs out, the kernel should kill this process and not a server."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def run_as(account: Account, returns: type[T], work: Callable[[], T]) -> T:
    """Run `work` in a child process. Its answer comes back as JSON, since the child is not trusted."""
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        os.close(reading)
        _answer(account, work, writing)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        text = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status:
        raise Failure(f"A worker process {commands.ending(status)}.", "Run the same command again.")
    answer = json.loads(text)
    if "failure" in answer:
        raise restore_failure(answer["failure"])
    return codec.decode(returns, answer["value"])


def _answer(account: Account, work: Callable[[], Any], descriptor: int) -> NoReturn:
    status = 1
    try:
        try:
            be_first_to_go()
            become(account)
            answer = {"value": work()}
        except Exception as error:
            answer = {"failure": as_failure(error).record()}
        with os.fdopen(descriptor, "w") as pipe:
            pipe.write(codec.dumps(answer))
        status = 0
    finally:
        os._exit(status)


def can_read(account: Account, path: Path) -> bool:
    return run_as(account, bool, lambda: os.access(path, os.R_OK))


def take_file(account: Account, source: Path, target: Path, mode: int) -> None:
    """Copy a file that `account` made. A link to somebody else's file is not followed into the open."""
    with os.fdopen(os.open(source, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        status = os.fstat(reader.fileno())
        if not stat.S_ISREG(status.st_mode) or (account and status.st_uid != account.pw_uid):
            raise Failure(f"{source} is not a file that the build made.")
        with target.open("wb") as writer:
            shutil.copyfileobj(reader, writer, CHUNK)
    target.chmod(mode)
