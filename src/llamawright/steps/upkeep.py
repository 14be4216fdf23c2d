"""The steps that keep a host current, and say so."""

from llamawright.agent.request import Arguments
from llamawright.steps.session import Session


def rebuild(session: Session) -> list[str]:
    return session.change("rebuild", Arguments(if_due=session.if_due))


def notifications(session: Session) -> list[str]:
    return session.change("notifications", Arguments(notifiers=tuple(each.revealed() for each in session.host.notify)))
