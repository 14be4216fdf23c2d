"""The command that shows whether a host's messages arrive."""

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.notify.messages import Delivery
from llamawright.agent.operations.changes import StoreNotifiers
from llamawright.agent.operations.queries import TryNotifiers
from llamawright.agent.store import codec
from llamawright.commands.fleet import on_named
from llamawright.commands.frame import Frame
from llamawright.commands.targets import Targets
from llamawright.config.host_file import HostFile
from llamawright.display import views
from llamawright.steps.session import Session


def notify(frame: Frame, targets: Targets) -> None:
    on_named(frame, targets, _try_notifiers)


def _try_notifiers(frame: Frame, host: HostFile) -> None:
    frame.terminal.begin("notify")
    with frame.session(host) as session:
        deliveries = session.agent.ask(TryNotifiers(frame.dry))
        differs = _differs_from_the_file(session)
    frame.document.update(host=host.name, notifiers=codec.plain(deliveries), differs=differs)
    provision = f"provision --host {host.name}"
    if not deliveries:
        fix = f"Run {provision}." if host.notify else f"Add `notify` to its file; run {provision}."
        raise Failure(f"{host.name} has no notifier stored, so it tells nobody.", fix)
    if differs:
        frame.terminal.warn(
            f"The notifiers that {host.name} has stored are not those in its file. "
            f"To store the file's, run {provision}."
        )
    for number, delivery in enumerate(deliveries, start=1):
        label = f"{host.name}: notifier {number} ({delivery.type})"
        frame.show(views.say, f"{label}: {_result_of(delivery)}", "red" if delivery.error else "")
    if any(delivery.error for delivery in deliveries):
        frame.end_with(1)


def _differs_from_the_file(session: Session) -> bool | None:
    """None if the file's secrets are not at hand. The host needs only its own."""
    try:
        wanted = tuple(notifier.revealed() for notifier in session.host.notify)
    except BadInput as missing:
        session.watcher.warn(f"The file's notifiers could not be compared: {missing.cause}")
        return None
    return bool(session.agent.pending(StoreNotifiers(wanted)))


def _result_of(delivery: Delivery) -> str:
    if delivery.error:
        return f"failed ({delivery.error})\n  Fix: {delivery.fix}"
    return "sent" if delivery.sent else "would send a test message"
