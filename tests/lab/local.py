"""A host file for this machine, with the stand-in engine."""

import json
from contextlib import contextmanager
from pathlib import Path

from tests.lab.contract import free_port
from tests.lab.controller import Controller, eventually
from tests.lab.upstream import Upstream, tiny_gguf


class LocalHost(Controller):
    def __init__(self, folder: Path, name: str = "box") -> None:
        super().__init__(folder, name)
        own = folder if name == "box" else folder / name
        self.root = own / "root"
        self.upstream = Upstream(own / "upstream")
        self.model = tiny_gguf(own / "model.gguf")
        self.write(
            local=True,
            root=self.root,
            supervisor="background",
            engine={"source": self.upstream.path},
            servers={"chat": {"model": self.model, "port": free_port(), "top_k": 40}},
        )

    def settle(self) -> None:
        """Wait until each job has tidied up, which it does just after it has given its result."""
        eventually(lambda: not any(self.root.glob("private/jobs/*.pyz")))

    def edit_state(self, change) -> None:
        """For what a test cannot wait for, such as a month going by."""
        state = json.loads((self.root / "state.json").read_text())
        change(state)
        (self.root / "state.json").write_text(json.dumps(state))

    def age(self, days: float) -> None:
        def change(state):
            state["servers"]["chat"]["refreshed_at"] -= days * 86400
            for model in state["models"].values():
                model["acquired_at"] -= days * 86400

        self.edit_state(change)


@contextmanager
def local_host(folder: Path, name: str = "box"):
    host = LocalHost(folder, name)
    original = host.file.read_text()
    try:
        yield host
    finally:
        host.file.write_text(original)
        if host.root.exists():
            host.run("destroy", "--yes")
