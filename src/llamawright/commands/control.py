"""The commands for a running host: its servers and jobs, its clients' keys and its messages."""

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.notify.messages import ADD_A_NOTIFIER, Delivery
from llamawright.agent.operations.changes import (
    Cancel,
    Recover,
    Restart,
    RotateKey,
    Start,
    Stop,
    StoreNotifiers,
    Unload,
)
from llamawright.agent.operations.operation import texts_of
from llamawright.agent.operations.queries import TryNotifiers
from llamawright.agent.store import codec
from llamawright.commands.fleet import on_named
from llamawright.commands.frame import Frame
from llamawright.commands.provisioning import make_change
from llamawright.commands.targets import Targets
from llamawright.commands.values import quantity
from llamawright.config.host_file import HostFile
from llamawright.config.loading import load_host
from llamawright.display import clients, views
from llamawright.display.terminal import with_hints
from llamawright.steps import access
from llamawright.steps.access import connection_to
from llamawright.steps.runner import run_playbook
from llamawright.steps.session import Session


def start(frame: Frame, targets: Targets, server: str | None) -> None:
    make_change(frame, targets, Start(server))


def stop(frame: Frame, targets: Targets, server: str | None, no_way_back: bool) -> None:
    make_change(frame, targets, Stop(server, no_way_back))


def restart(
    frame: Frame, targets: Targets, server: str | None, no_way_back: bool, at_once: bool
) -> None:
    make_change(frame, targets, Restart(server, no_way_back, at_once))


def unload(frame: Frame, targets: Targets, server: str | None) -> None:
    make_change(frame, targets, Unload(server))


def cancel(frame: Frame, targets: Targets) -> None:
    make_change(frame, targets, Cancel())


def recover(frame: Frame, name: str | None, yes: bool) -> None:
    host = load_host(name)
    with frame.session(host, provisioning=True, applies_the_file=True) as session:
        planned = session.agent.pending(Recover())
        frame.document.update(host=host.name, dry=frame.dry, changes=texts_of(planned), steps=[])
        is_afresh = any(change.stops_server for change in planned) and not frame.dry
        if is_afresh:
            frame.require_consent(host.name, texts_of(planned), yes)
        frame.terminal.begin("recover")
        frame.terminal.end("recover", session.change(Recover()), frame.dry)
        if is_afresh:  # what now stands for each server has yet to pass the gate
            frame.document["steps"] = run_playbook(session, host.playbook)


def connect(frame: Frame, host: str | None, server: str | None, key: str | None) -> None:
    with frame.session(load_host(host)) as session:
        connection = connection_to(session, server, key)
    found = clients.clients_of(connection)
    frame.document.update(
        host=session.host.name,
        base_url=connection.base_url,
        api_key=connection.key,
        models=list(connection.models),
        model_details=codec.plain(connection.models),
        clients={client.title: client.settings for client in found},
        notes={client.title: client.notes for client in found if client.notes},
    )
    frame.show(clients.show, connection)


def rotate_key(frame: Frame, host: str | None, overlap: str, key: str | None) -> None:
    change = RotateKey(quantity(overlap, "--overlap", "duration", minimum=0), key)
    frame.terminal.begin(change.subject)
    with frame.session(load_host(host)) as session:
        changes = session.change(change)
        access.door_key(session, key)  # so that the printed curl line goes on working
    frame.terminal.end(change.subject, changes, frame.dry)
    frame.document.update(host=session.host.name, dry=frame.dry, changes=changes)
    if not frame.dry:
        which = f" --key {key}" if key else ""
        connect = views.command_line("connect", session.host.name)
        frame.show(views.say, f"To see the new key: {connect}{which}")


def notify(frame: Frame, targets: Targets) -> None:
    on_named(frame, targets, _try_notifiers)


def _try_notifiers(frame: Frame, host: HostFile) -> None:
    frame.terminal.begin("notify")
    with frame.session(host) as session:
        deliveries = session.agent.ask(TryNotifiers(frame.dry))
        differs = _differs_from_the_file(session)
    frame.document.update(host=host.name, notifiers=codec.plain(deliveries), differs=differs)
    provision = "`llamawright provision`"
    if not deliveries:
        fix = f"Run {provision}." if host.notify else ADD_A_NOTIFIER
        raise Failure(f"{host.name} has no notifier stored, so it tells nobody.", fix)
    if differs:
        frame.terminal.warn(
            f"The notifiers that {host.name} has stored are not those in its file. "
            f"To store the file's, run {provision}."
        )
    for number, delivery in enumerate(deliveries, start=1):
        label = f"{host.name}: notifier {number} ({delivery.type})"
        result = with_hints(_result_of(delivery), host.name)
        frame.show(views.say, f"{label}: {result}", "red" if delivery.error else "")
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
