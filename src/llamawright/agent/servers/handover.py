"""Stopping the server that the user ran before ours, and bringing it back."""

import os
import signal
import time
from dataclasses import replace

from ..errors import Failure
from ..host import Consent, Host
from ..services.supervisor import is_alive
from ..store.state import boot_id
from ..system import archive
from ..system.clock import wait_until
from ..system.debug_log import log
from ..system.ports import why_unavailable
from . import activity, ports, predecessors, transitions

# Each signal for the user's own server, and the seconds to wait after it.
STOP_SIGNALS = ((signal.SIGTERM, 2), (signal.SIGTERM, 10), (signal.SIGKILL, 60))


def stop_predecessor(host: Host, name: str, consent: Consent) -> None:
    """Stop the user's own server. Its unit stays enabled, so a power cut now brings it back."""
    theirs = predecessors.remembered(host.layout)[name]
    if theirs.stopped:
        return
    if theirs.process.is_ollama:
        is_idle = activity.wait_for_ollama(host, theirs.process.pid)
    else:
        is_idle = activity.wait_for_idle(host, theirs.client)
    if not is_idle:
        transitions.require_consent_to_cut(host, "Your own server", consent)
    if not consent.no_way_back:
        transitions.require_a_way_back(
            "Your own server", predecessors.what_it_lacks(theirs.process)
        )
    predecessors.store(host, name, replace(theirs, stopped=True))
    log.info("stopping the predecessor of %s", name)
    if theirs.unit:
        theirs.unit.systemctl("stop").check(f"Cannot stop {theirs.unit.name}")
    pid = theirs.process.pid
    for stop_signal, seconds in STOP_SIGNALS:
        if is_alive(pid):
            os.kill(pid, stop_signal)
            wait_until(lambda: not is_alive(pid), seconds)


def bring_back_predecessor(host: Host, name: str) -> Failure | None:
    """Start the user's own server again. If it does not answer, warn of that and return it."""
    theirs = predecessors.remembered(host.layout)[name]
    title = theirs.unit.name if theirs.unit else "your own server"
    if theirs.was_uninstalled:
        predecessors.store(host, name, replace(theirs, stopped=False, boot=boot_id()))
        host.reporter.note("Ollama has been removed, so it is not brought back")
        return None
    host.reporter.progress(f"bringing back {title}")
    ports.wait_out_lingering(host, theirs.address, theirs.binds_with)
    log.info("starting the predecessor of %s", name)
    if theirs.unit and theirs.enabled:
        theirs.unit.systemctl("enable", "--now")
    elif theirs.unit:
        theirs.unit.systemctl("start")
    elif why_unavailable(*theirs.address) is None:
        # By way of the agent, so that no key in its arguments or environment reaches a journal.
        agent = archive.own_file_for_others()  # destroy has removed the installed one
        command = archive.command(agent, "predecessor", str(host.layout.root), name)
        host.supervisor.detach(f"predecessor-{time.time_ns()}", command, yielding=False)
    predecessors.wait_while_it_loads(theirs, host.spec.gate.load_timeout)
    predecessors.store(host, name, replace(theirs, stopped=False, boot=boot_id()))
    if theirs.answers():
        host.reporter.note(f"{title} is serving again")
        return None
    failure = Failure(f"{title} did not come back. {host.layout.predecessors} holds its command.")
    host.reporter.warn(failure.cause)
    return failure
