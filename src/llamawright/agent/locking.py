"""The one way to get a host that may be changed: locked, freshly loaded, and recovered."""

from collections.abc import Iterator
from contextlib import contextmanager

from . import debug_log
from .generations.runs import record_failed_starts, record_interruption
from .host import Host
from .jobs import lock
from .layout import Layout
from .progress import Reporter
from .request import Setup, enter_environment, load_setup
from .servers.recovery import recover


@contextmanager
def locked_host(
    layout: Layout,
    subject: str,
    reporter: Reporter,
    setup: Setup | None = None,
    job: str = "",
    request: str = "",
) -> Iterator[Host]:
    """Wait for the lock, and put right whatever its last holder left half done.

    With no `setup`, the stored one is used. A job gives its id and its request's fingerprint, by
    which a second caller can attach to it.
    """
    with lock.locked(layout, job, subject, request), debug_log.written_to(layout.debug_log):
        debug_log.log.info("locked for %s", subject)
        setup = setup or load_setup(layout)
        enter_environment(setup)
        host = Host(layout, setup, reporter)
        failed_starts = recover(host)
        record_interruption(host)
        record_failed_starts(host, failed_starts)
        yield host
        debug_log.log.info("finished %s", subject)
