"""A host as `init` writes it, left to tune itself, and the peers that it is raced against."""

import argparse
import json
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.common import environment_of, running
from llamawright.agent.system.clock import wait_until
from tests.lab.controller import Controller, eventually, is_healthy
from tests.lab.engines import COMPILE_PATIENCE, host_ccache, repository
from tests.lab.ports import free_port

CONTEXT = 8192


def full_path(text: str) -> Path:
    return Path(text).resolve()


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--llama-cpp", type=full_path, help="a git checkout; the pinned source by default")
    parser.add_argument("--ik", type=full_path, help="likewise, of ik_llama.cpp")
    parser.add_argument("--ollama", default="ollama", help="the program")
    parser.add_argument("--folder", type=full_path, help="keep the hosts here, and reuse those that are tuned")


class TunedHost(Controller):
    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        super().__init__(folder)
        self.patience = 3 * COMPILE_PATIENCE
        self.root = folder / "root"
        self.environment |= host_ccache()
        sources = {"source": options.llama_cpp or repository("llama.cpp")}
        sources["other"] = options.ik or repository("ik_llama.cpp")
        self.write(local=True, root=self.root, supervisor="background", engine={"name": "auto", **sources})
        self.write(door={"port": self.once("door", free_port)})
        self.url = f"http://127.0.0.1:{self.settings['door']['port']}"

    def once(self, name: str, make):
        """The result is kept in the folder, so that a race can be run again without its search."""
        path = self.folder / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(make()))
        return json.loads(path.read_text())

    def add(self, name: str, model: Path, workload: str) -> None:
        ports = {key: self.once(f"{name}-{key}", free_port) for key in ("port", "inner_port")}
        self.write(servers={name: {"model": model, "context": CONTEXT, "workload": workload, **ports}})

    def await_its_search(self, name: str) -> dict:
        """Return what then serves, and the minutes that the search took besides its compiles."""

        def is_over() -> bool:
            searched = json.loads((self.root / "state.json").read_text())["servers"][name]["searched"]
            return bool(searched) and not searched["goes_on"]

        began = time.time()
        while not is_over():
            time.sleep(1)
        seconds = time.time() - began
        eventually(lambda: self.status()["running"] is None, self.patience)
        report = self.run("tune", "--last", "--json", "--server", name).json
        runs = [run for run in self.history() if run["action"] == "tune" and run["at"] > began]
        first = min((run["at"] for run in runs if run["outcomes"][0]["verdict"] == "promoted"), default=None)
        server = self.server(name)
        return {
            "report": report,
            "minutes": (seconds - report["build_seconds"]) / 60,
            "first_gain": first and (first - began - report["build_seconds"]) / 60,
            "argv": server["argv"],
            "environment": environment_of(server["pid"]) if server["pid"] else {},
        }


@contextmanager
def ollama(program: str, models: dict[str, Path], folder: Path, **variables: str):
    """Yield the URL of an Ollama that has those models."""
    address = f"127.0.0.1:{free_port()}"
    environment = {"HOME": str(folder), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1", "OLLAMA_KEEP_ALIVE": "-1"}
    with running([program, "serve"], environment | variables):
        assert wait_until(lambda: is_healthy(f"http://{address}", "/"), 60)
        for name, model in models.items():
            if not (folder / f"{name}.Modelfile").exists():
                (folder / f"{name}.Modelfile").write_text(f"FROM {model}\n")
                create = [program, "create", name, "-f", folder / f"{name}.Modelfile"]
                subprocess.run(create, env=environment, check=True, capture_output=True)
        yield f"http://{address}"


def print_table(headings, rows) -> None:
    for cells in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
