"""Going back, by hand or after a crash loop."""

from ..generations.rollback import roll_back, target_of
from ..generations.runs import Recorder
from ..history import Run
from ..host import Host
from ..servers.takeover import can_hand_back, hand_back
from .queries import chosen_server


def pending(host: Host) -> list[str]:
    name = chosen_server(host)
    if _hands_back(host, name):
        return [f"stop `{name}`, and bring back the server that it took over from"]
    return [f"put `{name}` back on {target_of(host, name, host.arguments.generation).title}"]


def apply(host: Host) -> Run:
    return go_back(host, chosen_server(host), "asked for by hand")


def go_back(host: Host, name: str, reason: str) -> Run:
    target = None if _hands_back(host, name) else target_of(host, name, host.arguments.generation)
    recorder = Recorder(host, "rollback", [reason])
    with recorder.attempt(name) as outcome:
        roll_back(host, name, target, outcome) if target else hand_back(host, name, outcome)
    return recorder.close()


def _hands_back(host: Host, name: str) -> bool:
    return not host.arguments.generation and can_hand_back(host, name)
