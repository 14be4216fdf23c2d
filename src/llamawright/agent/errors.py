"""The failures that a user is meant to see, each with its exit status."""

import errno
import traceback
from pathlib import Path

MAKE_SPACE = "Run `llamawright gc`, free some space, or grow the disk."
MAKE_WRITABLE = "See the kernel's log for disk errors, then check and remount the file system."
FIXES_BY_ERRNO = {errno.ENOSPC: MAKE_SPACE, errno.EDQUOT: MAKE_SPACE, errno.EROFS: MAKE_WRITABLE}


class Failure(Exception):
    """Something went wrong that can be explained without a traceback."""

    exit_status = 1

    def __init__(self, cause: str, fix: str = "", log: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix
        self._log = log
        self.earlier_trace = ""  # of the process that it came from

    @property
    def log(self) -> str:
        """A server's last lines, from this failure or one behind it.

        They may quote a prompt, so they are for the terminal alone: no history or message has them.
        """
        logs = [link._log for link in _chain_of(self) if isinstance(link, Failure)]
        return next(filter(None, logs), "")

    def __str__(self) -> str:
        return f"{self.cause}\nFix: {self.fix}" if self.fix else self.cause

    def record(self) -> dict[str, str]:
        """Return the form in which a failure crosses from one process to another."""
        return {
            "kind": type(self).__name__,
            "cause": self.cause,
            "fix": self.fix,
            "log": self.log,
            "trace": trace_of(self),
        }


class BadInput(Failure):
    """The host file or the command line asks for something that cannot be."""

    exit_status = 2


class NotPromoted(Failure):
    """The candidate did not take over, and the incumbent is still serving."""

    exit_status = 3


class Unfit(Failure):
    """The candidate itself is at fault, so trying it again on the same machine would not help."""


class DoesNotBuild(Unfit):
    pass


class NotAccepted(Unfit):
    """The build has no flag for a setting."""


class Wrong(Unfit):
    """The candidate answers wrongly. `shareable` is the cause without the user's own checks."""

    def __init__(self, cause: str, fix: str, shareable: str) -> None:
        super().__init__(cause, fix)
        self.shareable = shareable


class Slow(Unfit):
    pass


class Inconclusive(Failure):
    """The trial could not decide, and is worth running again later."""


def restore_failure(record: dict[str, str]) -> Failure:
    known = (BadInput, NotPromoted, Unfit, DoesNotBuild, NotAccepted)
    kinds = {kind.__name__: kind for kind in known}
    failure = kinds.get(record["kind"], Failure)(record["cause"], record["fix"], record["log"])
    failure.earlier_trace = record["trace"]
    return failure


def as_failure(error: Exception) -> Failure:
    """Put any error in words for the user."""
    if isinstance(error, Failure):
        return error
    if isinstance(error, OSError):
        failure = Failure(str(error), FIXES_BY_ERRNO.get(error.errno or 0, ""))
    else:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{Path(frame.filename).name}:{frame.lineno}"
        failure = Failure(
            f"Unexpected {type(error).__name__} at {place}: {error}",
            "This is a bug; please report it, with what the command prints when given --debug.",
        )
    failure.__cause__ = error
    return failure


def trace_of(error: BaseException) -> str:
    """Return the tracebacks of an error and of those that led to it, oldest first.

    They have each error's type and not its message, which may quote a secret or a request.
    """
    traces = []
    for link in reversed(_chain_of(error)):
        if isinstance(link, Failure) and link.earlier_trace:
            traces.append(link.earlier_trace)
        if frames := "".join(traceback.format_tb(link.__traceback__)):
            traces.append(f"Traceback (most recent call last):\n{frames}{type(link).__name__}")
    return "\n".join(traces)


def _chain_of(error: BaseException) -> list[BaseException]:
    chain = [error]
    while True:
        earlier = chain[-1].__cause__ or chain[-1].__context__
        if earlier is None or earlier in chain:
            return chain
        chain.append(earlier)
