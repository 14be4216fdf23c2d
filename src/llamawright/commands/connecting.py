"""The commands that give clients their address and key."""

from llamawright.agent.operations.changes import RotateKey
from llamawright.commands.frame import Frame
from llamawright.commands.values import quantity
from llamawright.config.loading import load_host
from llamawright.display import clients, views
from llamawright.steps import access
from llamawright.steps.connection import connection_to


def connect(frame: Frame, host: str | None, server: str | None) -> None:
    with frame.session(load_host(host)) as session:
        connection = connection_to(session, server)
    frame.document.update(
        host=session.host.name,
        base_url=connection.base_url,
        api_key=connection.key,
        models=list(connection.models),
        clients=clients.settings_for(connection),
    )
    frame.show(clients.show, connection)


def rotate_key(frame: Frame, host: str | None, overlap: str) -> None:
    change = RotateKey(quantity(overlap, "--overlap", "duration", minimum=0))
    frame.terminal.begin(change.subject)
    with frame.session(load_host(host)) as session:
        changes = session.change(change)
        access.door_key(session)  # so that the printed curl line goes on working
    frame.terminal.end(change.subject, changes, frame.dry)
    frame.document.update(host=session.host.name, dry=frame.dry, changes=changes)
    if not frame.dry:
        frame.show(views.say, f"connect --host {session.host.name} shows the new key.")
