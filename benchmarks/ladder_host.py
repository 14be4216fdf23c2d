"""The ladder's own servers: one host as it is provisioned, tunes itself, and gets its owner's choices."""

import json
import sys
from pathlib import Path

from benchmarks.common import environment_of
from llamawright.agent.tuning.levers import LEVER_NAMES
from tests.lab.controller import Controller, eventually
from tests.lab.engines import COMPILE_PATIENCE, host_ccache
from tests.lab.ports import free_port

CONTEXT = 3072  # the long prompt fits, and so do all the ladder's servers in 24 GiB
AT_ONCE = 8


class LadderHost(Controller):
    """Each stage's result is kept in the folder, so that the race can be run again without it."""

    def __init__(self, folder: Path, model: Path, llama_cpp: Path, ik: Path) -> None:
        super().__init__(folder)
        self.patience = 3 * COMPILE_PATIENCE
        self.root = folder / "root"
        self.environment |= host_ccache()
        port = self.stage("port", free_port)
        chat = {"model": model, "port": port, "context": CONTEXT, "workload": {"requests": "parsing", "idle_for": 10}}
        engine = {"name": "auto", "source": llama_cpp, "other": ik}
        self.write(local=True, root=self.root, supervisor="background", engine=engine, servers={"chat": chat})
        self.write(door={"port": self.stage("door", free_port)})  # as `init` gives it one

    def stage(self, name: str, make):
        path = self.folder / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(make()))
        return json.loads(path.read_text())

    def provisioned(self) -> dict:
        self._aloud("provision")
        return self._serving()

    def tuned_by_itself(self) -> dict:
        state = self.root / "state.json"
        eventually(lambda: json.loads(state.read_text())["servers"]["chat"]["searched"], self.patience)
        eventually(lambda: self.status()["running"] is None)
        return self._serving() | {"report": self.run("tune", "--last", "--json").json}

    def quantised(self, types: str) -> dict:
        """The tuned command, with the file that the table recommends."""
        table = self._aloud("quantise", "--types", types, "--yes")
        server = self._serving()
        assert table["recommended"], "the table recommends no file"
        (file,) = self.root.glob(f"models/*/*-as-{table['recommended']}.gguf")
        server["argv"][server["argv"].index("--model") + 1] = str(file)
        return server | {"table": table}

    def with_slots(self) -> dict | None:
        """Take what `tune` suggests for requests that come together. It will not enlarge `context` by itself."""
        others = ",".join(name for name in LEVER_NAMES if name != "slots")
        rows = self._aloud("tune", "--at-once", AT_ONCE, "--skip", others, "--yes")["rows"]
        suggested = [row for row in rows if row["finding"] == "suggested"]
        if not suggested:
            return None
        best = max(suggested, key=lambda row: row["speedup"])
        self.write(servers={"chat": best["change"] | {"workload": None}})
        self._aloud("provision")
        return self._serving() | {"change": best["change"]}

    def _aloud(self, *words) -> dict:
        process = self.start(*words, "--json")
        sys.stderr.writelines(process.stderr)
        return self.finish(process).json

    def _serving(self) -> dict:
        server = self.server()
        return {"argv": server["argv"], "environment": environment_of(server["pid"]), "engine": server["engine"]}
