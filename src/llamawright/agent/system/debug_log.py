"""The debug log: commands, transitions and tracebacks, with no secret and no request's text.

Nothing here can recognise those, so the rule is on whoever logs: log names and numbers of our
own, and never a message, an argument or a value that came from outside.
"""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import trace_of

LIMIT_BYTES = 1 << 20  # of the log, and of the one older file that is kept
LINE = "%(asctime)s %(process)d %(message)s"
FILE_HANDLER = "the debug log's file"

log = logging.getLogger("llamawright")
log.setLevel(logging.DEBUG)
log.addHandler(logging.NullHandler())
log.propagate = False


def log_failure(subject: str, error: BaseException) -> None:
    log.error("%s failed\n%s", subject, trace_of(error))


@contextmanager
def written_to(path: Path) -> Iterator[None]:
    """Keep the log in a file, with the traceback of any error that ends the block."""
    if any(handler.name == FILE_HANDLER for handler in log.handlers):
        yield  # an outer block is keeping it already
        return
    with _handled_by(_capped_private_file(path)):
        try:
            yield
        except Exception as error:
            log_failure("the run", error)
            raise


@contextmanager
def relayed_to(listener: Callable[[str], None]) -> Iterator[None]:
    """Hand each line of the log to `listener`."""
    with _handled_by(_Relay(listener)):
        yield


def is_relayed() -> bool:
    return any(isinstance(handler, _Relay) for handler in log.handlers)


class _Relay(logging.Handler):
    def __init__(self, listener: Callable[[str], None]) -> None:
        super().__init__()
        self._listener = listener

    def emit(self, record: logging.LogRecord) -> None:
        self._listener(record.getMessage())


@contextmanager
def _handled_by(handler: logging.Handler) -> Iterator[None]:
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        with suppress(OSError):  # its last flush, on a full disk
            handler.close()


def _capped_private_file(path: Path) -> logging.Handler:
    # Imported here, since the launcher imports this module and its start-up is downtime.
    from io import TextIOWrapper
    from logging.handlers import RotatingFileHandler

    class PrivateFile(RotatingFileHandler):
        def _open(self) -> TextIOWrapper:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            return os.fdopen(descriptor, "a", encoding="utf-8", errors="replace")

        def handleError(self, record: logging.LogRecord) -> None:
            """A log that cannot be written must not stop the work."""

    handler = PrivateFile(path, maxBytes=LIMIT_BYTES, backupCount=1, delay=True)
    handler.name = FILE_HANDLER
    handler.setFormatter(logging.Formatter(LINE))
    return handler
