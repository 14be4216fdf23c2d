"""Restarting the servers and the door after an upgrade of their libraries, with no request cut.

The watch and the loader see to themselves.
"""

from ..door import process as door
from ..host import Consent, Host
from ..schedule import timing
from ..servers import activity, transitions
from ..servers.state import ServerState, state_of
from ..store.programs import DOOR, service_of
from ..system import libraries, packages


def servers_that_may_restart(host: Host) -> list[str]:
    """This needs no lock. With no door to keep requests waiting, it watches for a quiet time."""
    names = [name for name in host.state.incumbents() if _needs_a_restart(host, name)]
    incumbents = host.state.incumbents()
    can_wait = all(incumbents[name].settings.behind_door for name in names)
    if names and (reason := timing.reason_to_put_off_a_restart(host, yields_to_use=not can_wait)):
        _put_off(host, reason)
        return []
    return names


def renew(host: Host, names: list[str]) -> None:
    """The caller has the lock. What cannot be done now is left for the next try."""
    if packages.manager_is_busy():
        return
    try:
        for name in names:
            if _needs_a_restart(host, name):
                _restart(host, name)
    finally:
        if _is_outdated(host, DOOR):
            host.reporter.note("the door hands over to a process with the upgraded libraries")
            door.hand_over(host)


def _restart(host: Host, name: str) -> None:
    try:
        with transitions.ready_to_stop(host, name, Consent(), activity.BRIEF):
            host.reporter.note(f"restarting `{name}`, since its libraries were upgraded")
            transitions.restart(host, name)
    except (transitions.NeverIdle, transitions.NoWayBack) as refusal:
        _put_off(host, refusal.cause.removesuffix("."))


def _put_off(host: Host, reason: str) -> None:
    host.reporter.note(f"a restart is due after an upgrade of libraries, but {reason}")
    timing.note_delay(host.layout, "restart", reason)


def _needs_a_restart(host: Host, name: str) -> bool:
    return state_of(host, name) is ServerState.RUNNING and _is_outdated(host, service_of(name))


def _is_outdated(host: Host, service: str) -> bool:
    pid = host.supervisor.pid(service)
    return pid is not None and libraries.are_outdated(pid, host.layout.root)
