"""Going back, by hand or after a crash loop."""

from ..generations.rollback import roll_back, target_of
from ..generations.runs import Recorder
from ..host import Host
from ..servers.takeover import can_hand_back, hand_back
from ..store.history import Run
from ..store.state import Generation
from .changes import Rollback
from .choosing import chosen_server
from .operation import Planned


def pending(host: Host, asked: Rollback) -> list[Planned]:
    name = chosen_server(host, asked.server)
    if target := _target(host, name, asked.generation):
        return [Planned(f"put `{name}` back on {target.title}")]
    return [Planned(f"stop `{name}`, and bring back the server that it took over from")]


def apply(host: Host, asked: Rollback) -> Run:
    name = chosen_server(host, asked.server)
    return go_back(host, name, "asked for by hand", asked.generation)


def go_back(host: Host, name: str, reason: str, generation: str | None = None) -> Run:
    target = _target(host, name, generation)
    recorder = Recorder(host, "rollback", [reason])
    with recorder.attempt(name) as outcome:
        if target:
            roll_back(host, name, target, outcome)
        else:
            hand_back(host, name, outcome)
    return recorder.close()


def _target(host: Host, name: str, generation: str | None) -> Generation | None:
    """Return the generation to go back to, or None where that is the user's own server."""
    if not generation and can_hand_back(host, name):
        return None
    return target_of(host, name, generation)
