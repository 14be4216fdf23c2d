"""Waiting for a Proxmox guest to answer SSH, and saying why it may not."""

import time
from contextlib import suppress

from llamawright.agent.errors import Failure
from llamawright.remote.runner import Unreachable
from llamawright.steps.session import Session

BOOT_SECONDS = 300
LOGIN_SECONDS = 120  # sshd can answer before cloud-init has made the user
PAUSE_SECONDS = 1.0


def wait_for_ssh(session: Session) -> None:
    """Connect. A new guest that stays silent is restarted once."""
    plan = session.vm_plan
    is_theirs_and_untouched = not session.owns_machine and plan is not None and not plan.actions
    patience = 0 if is_theirs_and_untouched else BOOT_SECONDS
    silence = _connect_within(session, patience)
    notes = session.record.notes
    if notes.awaits_first_login:
        notes.awaits_first_login = False
        session.record.save()
        if silence and _restarted(session):
            silence = _connect_within(session, patience)
    if silence:
        raise _with_what_the_node_knows(session, silence)


def _connect_within(session: Session, seconds: float) -> Unreachable | None:
    """Return the last failure if nothing has answered by then."""
    from llamawright.remote.ssh import LoginRefused

    deadline = time.monotonic() + seconds
    while True:
        try:
            session.connect()
        except LoginRefused:
            deadline = min(deadline, time.monotonic() + LOGIN_SECONDS)
            if time.monotonic() > deadline:
                raise
        except Unreachable as silence:
            if time.monotonic() > deadline:
                return silence
        else:
            return None
        session.watcher.progress("waiting for SSH")
        time.sleep(PAUSE_SECONDS)


def _restarted(session: Session) -> bool:
    # Ubuntu 26.04 may apply its network settings only at its second boot: cloud-init issue 6887.
    session.watcher.warn("The new guest stays silent, so it is restarted once.")
    try:
        session.machine.restart()
    except Failure as failure:
        session.watcher.warn(failure.cause)
        return False
    return True


def _with_what_the_node_knows(session: Session, silence: Unreachable) -> Unreachable:
    known = []
    with suppress(Failure):
        known = session.machine.account_of_itself()
    return Unreachable(
        "\n  ".join([silence.cause, *known]),
        "Check `address`, `bridge` and `vlan`, and that this machine has a route there. "
        "The guest's console in Proxmox shows how far it has booted. Then run this again.",
    )
