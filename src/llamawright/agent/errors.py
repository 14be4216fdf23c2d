"""The failures that a user is meant to see, each with its exit status."""

import errno
import traceback
from pathlib import Path


class Failure(Exception):
    """Something went wrong that can be explained without a traceback."""

    exit_status = 1

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.cause}\nFix: {self.fix}" if self.fix else self.cause

    def record(self) -> dict[str, str]:
        """The form in which a failure crosses from one process to another."""
        return {"kind": type(self).__name__, "cause": self.cause, "fix": self.fix}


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


class Wrong(Unfit):
    pass


class Slow(Unfit):
    pass


class Inconclusive(Failure):
    """The trial could not decide, and is worth running again later."""


def restore_failure(record: dict[str, str]) -> Failure:
    kinds = {kind.__name__: kind for kind in (BadInput, NotPromoted, Unfit, DoesNotBuild)}
    return kinds.get(record["kind"], Failure)(record["cause"], record["fix"])


def as_failure(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, OSError):
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        return Failure(str(error), "Run the gc task, free some space, or grow the disk." if full else "")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{Path(frame.filename).name}:{frame.lineno}"
    return Failure(f"Unexpected {type(error).__name__} at {place}: {error}", "This is a bug; please report it.")
