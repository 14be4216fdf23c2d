"""Starting servers that were stopped, by whatever means."""

from ..errors import Failure
from ..host import Host
from ..servers import serving, transitions
from .changes import Start
from .choosing import chosen_or_all
from .operation import Planned


def pending(host: Host, asked: Start) -> list[Planned]:
    return [Planned(f"start `{name}`") for name in _to_start(host, asked)]


def apply(host: Host, asked: Start) -> None:
    causes = []
    for name in _to_start(host, asked):
        host.reporter.progress(f"starting `{name}`")
        try:
            transitions.set_stopped(host, name, stopped=False)
        except transitions.NotReady as failure:  # the others are still started
            causes.append(failure.cause)
    if causes:
        raise Failure("\n".join(causes), "The watch goes on trying. Run provision, or roll back.")


def _to_start(host: Host, asked: Start) -> list[str]:
    return [
        name
        for name in chosen_or_all(host, asked.server)
        if serving.is_stopped(host, name) or not serving.is_available(host, name)
    ]
