"""The failures that a user is meant to see, each with its exit status."""


class Failure(Exception):
    """Something went wrong that can be explained without a traceback."""

    exit_status = 1

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.cause}\nFix: {self.fix}" if self.fix else self.cause


class BadInput(Failure):
    """The host file or the command line asks for something that cannot be."""

    exit_status = 2


class NotPromoted(Failure):
    """The candidate did not take over, and the incumbent is still serving."""

    exit_status = 3


def failure_for(exit_status: int, cause: str, fix: str = "") -> Failure:
    """Restore a failure that crossed a process boundary."""
    kinds = {kind.exit_status: kind for kind in (BadInput, NotPromoted)}
    return kinds.get(exit_status, Failure)(cause, fix)
