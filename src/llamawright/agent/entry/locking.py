"""The one way to get a host that may be changed: locked, freshly loaded, and recovered."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..generations.runs import record_interruption, record_repair
from ..host import Host
from ..jobs import lock
from ..progress import Reporter
from ..servers.recovery import needs_recovery, recover, repair_files
from ..spec.request import Setup, enter_environment
from ..store.applied import load_setup
from ..store.layout import Layout
from ..system import debug_log


@contextmanager
def locked_host(
    layout: Layout,
    subject: str,
    reporter: Reporter,
    setup: Setup | None = None,
    job: str = "",
    request: str = "",
    needs_state: bool = True,
) -> Iterator[Host]:
    """Wait for the lock, and put right whatever its last holder left half done.

    With no `setup`, the stored one is used. A job gives its id and its request's fingerprint, by
    which a second caller can attach to it.
    """
    with lock.locked(layout, job, subject, request), debug_log.written_to(layout.debug_log):
        debug_log.log.info("locked for %s", subject)
        setup = setup or load_setup(layout)
        enter_environment(setup)
        host = Host(layout, setup, reporter, needs_state)
        host.is_detached = bool(job) or subject == lock.GIVES_WAY
        if not host.lost_state:
            _put_right(host)
        yield host
        debug_log.log.info("finished %s", subject)


def recover_if_needed(host: Host) -> None:
    """Recover from the last job, unless another has the lock and so has done that."""
    lock.end_leftovers(host.layout)
    if host.lost_state or lock.holder_of(host.layout) or not needs_recovery(host):
        return
    with locked_host(host.layout, "recover", host.reporter, host.setup) as recovered:
        host.state = recovered.state


def _put_right(host: Host) -> None:
    with suppress(OSError):  # with no room for the second file, the first will do
        for file in repair_files(host):
            cause = f"{file} was damaged or missing, and has been restored from its second copy."
            record_repair(host, "a damaged file was restored", cause)
    recover(host)
    record_interruption(host)
