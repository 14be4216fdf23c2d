"""The door's real program, with a table that is written by hand and no host around it."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import requests

from llamawright.agent.door.folder import ROUTES, Folder
from llamawright.agent.door.table import Listener, Local, Routes
from llamawright.agent.spec.door_spec import DoorSpec
from llamawright.agent.spec.traits import Traits
from llamawright.agent.store import codec
from llamawright.remote.zipapp import door_zipapp
from tests.lab.controller import eventually
from tests.lab.ports import free_port


def server_at(port: int, name: str, traits: Traits, presets=None, **more) -> Local:
    presets = presets or {}
    kind = "embedding" if "embedding" in traits.abilities else "chat"
    place = (f"127.0.0.1:{port}", None, (), "", False, False, None, f"{name}.unloaded")
    return Local(name, (name, *presets), kind, *place, slots=4, traits=traits, presets=presets, **more)


@contextmanager
def bare_door(folder: Path, servers, remotes=(), accepted=(), **settings):
    """Yield its process, which has its `port` and `url`."""
    port = free_port()
    Folder(folder).make(None)
    listeners = (Listener("127.0.0.1", port),)
    table = Routes("box", DoorSpec(port=port, **settings), accepted, servers, remotes, listeners, "door.pyz")
    (folder / ROUTES).write_text(codec.dumps(table))
    (folder / table.program).write_bytes(door_zipapp())
    with subprocess.Popen([sys.executable, "-I", "-S", table.program], cwd=folder) as door:
        door.port, door.url = port, f"http://127.0.0.1:{port}"
        try:
            eventually(lambda: _answers(door))
            yield door
        finally:
            door.kill()


def _answers(door) -> bool:
    assert door.poll() is None
    try:
        return requests.get(f"{door.url}/health").ok
    except requests.ConnectionError:
        return False
