"""A host file for this machine, with the stand-in engine."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.lab.controller import Controller, eventually
from tests.lab.ports import free_port
from tests.lab.processes import processes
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

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.settings['servers']['chat']['port']}"

    def agent_command(self, *words: str) -> list:
        return [sys.executable, "-I", self.root / "agent.pyz", *words]

    def agent(self, *words: str) -> subprocess.CompletedProcess:
        """Run the agent as the host's own cron lines do."""
        command = self.agent_command(*words)
        finished = subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=self.patience)
        assert "Traceback" not in finished.stdout + finished.stderr, finished.stdout + finished.stderr
        return finished

    def check(self) -> int:
        """Make the hourly check, and return its exit status."""
        return self.agent("rebuild", "--if-due").returncode

    def server_pids(self) -> list[int]:
        """Of every llama-server that was built here, in service or on trial."""
        return [pid for pid, words in processes() if words[0].startswith(f"{self.root}/builds/")]

    def watch_pids(self) -> list[int]:
        """A watch is seen only if the real Python started it."""
        wanted = [str(self.root / "agent.pyz"), "watch", "--stay"]
        return [pid for pid, words in processes() if words[-3:] == wanted]

    def kill_servers(self) -> None:
        """Kill them as the kernel does when memory runs out."""
        pids = set(self.server_pids())
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        eventually(lambda: pids.isdisjoint(self.server_pids()))

    def beside_the_model(self, suffix: str) -> Path:
        """Where the stand-in looks for what a test has to say to it."""
        return self.model.with_name(f"{self.model.name}.{suffix}")

    def state(self) -> dict:
        return json.loads((self.root / "state.json").read_text())

    def settle(self) -> None:
        """Wait until each job has tidied up, which it does just after it has given its result."""
        eventually(lambda: not any(self.root.glob("private/jobs/*.pyz")))

    def edit_state(self, change) -> None:
        """For what a test cannot wait for, such as a month going by."""
        state = self.state()
        change(state)
        edited = self.root / "state.edited"  # so that the watch never reads half of it
        edited.write_text(json.dumps(state))
        shutil.copymode(self.root / "state.json", edited)
        edited.replace(self.root / "state.json")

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
        try:
            if host.root.exists():
                host.run("destroy", "--yes")
        finally:
            # If that failed, leave no server, and nothing that could start one.
            (host.root / "agent.pyz").unlink(missing_ok=True)
            host.kill_servers()
