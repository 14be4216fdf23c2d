"""The steps that keep a host current, and say so."""

from llamawright.agent.operations.changes import Rebuild, StoreNotifiers
from llamawright.steps.session import Session


def rebuild(session: Session) -> list[str]:
    return session.change(Rebuild(if_due=session.if_due, dry=session.dry, consent=session.consent))


def notifications(session: Session) -> list[str]:
    notifiers = tuple(notifier.revealed() for notifier in session.host.notify)
    return session.change(StoreNotifiers(notifiers))
