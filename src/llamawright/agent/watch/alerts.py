"""The words of the alerts. The runbooks have an entry for each id."""

from dataclasses import replace

from ..errors import Failure
from ..host import Host
from ..servers import needs, serving
from ..store.programs import slot_of
from ..store.records import Ailment, Alert
from .probe import Vitals


def of_fault(host: Host, name: str, ailment: Ailment, vitals: Vitals | None) -> Alert:
    see_logs = f"See why with logs --host {host.spec.name} --server {name}."
    if ailment == "down":
        fix = f"{see_logs} It is tried again, and rebuilt if the machine has changed."
        return Alert(ailment, name, f"`{name}` is down", _why_down(host, name), fix)
    if ailment == "crashed" or vitals is None:
        headline = "crashed"
        cause = "Its process ended, and nobody had asked it to."
    elif ailment == "hung":
        headline = "hung"
        cause = f"It made no progress for {vitals.seconds_without_progress:.0f} s."
    else:
        headline = "answered errors"
        cause = f"It failed each request: {vitals.prober.last_error}"
    fix = f"{see_logs} If it began with an update, roll back."
    return Alert(ailment, name, f"`{name}` {headline}", cause, fix)


def with_its_result(alert: Alert, is_back: bool) -> Alert:
    result = "It was restarted, and answers again." if is_back else "It is being restarted."
    return replace(alert, cause=f"{alert.cause}\n{result}")


def fragile(name: str, lack: str) -> Alert:
    return Alert(
        "fragile",
        name,
        f"`{name}` might not survive a restart",
        f"It is serving, but {lack}.",
        "Put that back, or run provision.",
    )


def of_the_door(failure: Failure) -> Alert:
    return Alert("door", None, "its door is not as it should be", failure.cause, failure.fix)


def lost_file(failure: Failure) -> Alert:
    return Alert("state", None, "its state cannot be read", failure.cause, failure.fix)


def ending_of(host: Host, alert: Alert) -> str:
    """Return the headline for when the alert is over."""
    name = alert.server
    if alert.id == "door":
        return "its door is in order again"
    if name is None:
        subject = "state can be read" if alert.id == "state" else "disk can be written"
        return f"its {subject} again"
    if not host.state.incumbent(name):
        return f"`{name}` is no longer one of its servers"
    if not serving.is_available(host, name):
        return f"`{name}` is not watched while it is stopped"
    return f"`{name}` has all that it needs" if alert.id == "fragile" else f"`{name}` is well again"


def _why_down(host: Host, name: str) -> str:
    if lack := needs.what_it_lacks(host, host.state.incumbents()[name]):
        return f"It does not start: {lack}."
    return f"It does not start.\n{serving.log_tail(host, slot_of(name))}".strip()
