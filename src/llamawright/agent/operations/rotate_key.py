"""Giving the door a new key, while the old one goes on working for a time."""

from ..door import process
from ..door.record import Door, load_door
from ..errors import BadInput
from ..host import Host
from .changes import RotateKey
from .operation import Planned


def pending(host: Host, asked: RotateKey) -> list[Planned]:
    _door_with_a_generated_key(host)
    fate = f"works for {asked.overlap} s more" if asked.overlap else "stops working at once"
    return [Planned(f"give the door a new key; the old one {fate}")]


def apply(host: Host, asked: RotateKey) -> None:
    process.adopt(host, _door_with_a_generated_key(host).with_a_new_key(asked.overlap))


def _door_with_a_generated_key(host: Host) -> Door:
    door = load_door(host.layout)
    if door is None:
        raise BadInput(f"{host.spec.name} has no door.", "Add a `door` block, and run provision.")
    if door.has_given_keys:
        fix = "List the new one beside the old in `door.keys`, and later take the old one out."
        raise BadInput("The door's keys come from the host file.", fix)
    if not door.keys:
        raise BadInput("The door has no key.", "Set `door.api_key: true`, and run provision.")
    return door
