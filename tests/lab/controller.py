"""The product as a user runs it: a command, in a process of its own, with its own folders."""

import json
import os
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import requests
import yaml

from tests.lab import warm

CHECKOUT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def merged(base, changes):
    both = {
        key: merged(base[key], value)
        for key, value in changes.items()
        if value is not None and isinstance(base.get(key), dict)
    }
    return base | changes | both


class Controller:
    """One host file, named `name`, and the commands that act on it."""

    def __init__(self, folder: Path, name: str = "box") -> None:
        self.folder = folder
        self.name = name
        self.file = folder / "hosts" / f"{name}.yaml"
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.settings = {}
        self.patience = 400  # seconds for one command, whose compile yields to every other test
        self.command = [sys.executable, *warm.INVOKE]
        self.environment = {key: value for key, value in os.environ.items() if not key.startswith(("HF_", "SSH_"))} | {
            "LLAMAWRIGHT_HOSTS": str(self.file.parent),
            "XDG_DATA_HOME": str(folder / "data"),
            "XDG_CACHE_HOME": str(folder / "cache"),
        }

    def write(self, **changes) -> None:
        """Change the host file. Nested keys that are not named stay as they are."""
        self.settings = merged(self.settings, json.loads(json.dumps(changes, default=str)))
        self.file.write_text(yaml.safe_dump(self.settings, sort_keys=False))

    def start(self, task, *words, host=True, real=True, stdin=subprocess.DEVNULL) -> subprocess.Popen:
        """Start a command. On the real Python it takes signals; the warm one is for a test that sends it none."""
        command = self.command
        if not real and command == [sys.executable, *warm.INVOKE]:
            command = [warm.python_for(self.environment), *warm.INVOKE]
        argv = [*command, task, *(["--host", self.name] if host else []), *map(str, words)]
        pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(argv, cwd=self.folder, env=self.environment, text=True, **pipes)

    def run(self, task, *words, expect=0, host=True, real=False) -> Result:
        return self.finish(self.start(task, *words, host=host, real=real), expect)

    def finish(self, process, expect=0) -> Result:
        out, err = process.communicate(timeout=self.patience)
        assert "Traceback" not in err and "This is a bug" not in err, err
        assert expect is None or process.returncode == expect, f"exit {process.returncode}\n{out}\n{err}"
        return Result(process.returncode, out, err)

    def status(self) -> dict:
        return self.run("status", "--json", expect=None).json["hosts"][self.name]

    def server(self, name="chat") -> dict:
        return self.status()["servers"][name]

    def history(self) -> list[dict]:
        return self.run("history", "--json", "--lines", 1000).json["runs"]


def run_printed_curl(output: str) -> str:
    """What the model answers to the last line that `provision` printed."""
    answer = subprocess.run(output.splitlines()[-1], shell=True, capture_output=True, text=True, check=True)
    return json.loads(answer.stdout)["choices"][0]["message"]["content"]


def eventually(condition, timeout=300):
    """Ask until it holds. A costly question is asked less often, or it would starve the job that it waits for."""
    deadline = time.monotonic() + timeout
    while True:
        asked_at = time.monotonic()
        if value := condition():
            return value
        assert time.monotonic() < deadline, "it never happened"
        cost = time.monotonic() - asked_at
        time.sleep(min(max(cost, 0.1), 1))


def is_healthy(url: str, path: str = "/health") -> bool:
    try:
        return requests.get(url + path, timeout=30).ok
    except requests.RequestException:
        return False


class Poller:
    """A client of the service, which notes when each of its requests fails."""

    def __init__(self, url: str, every: float = 0.5, completions: bool = True) -> None:
        self.answered: list[float] = []
        self.failed: list[float] = []
        self._url, self._every, self._completions = url, every, completions
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._poll)

    def __enter__(self) -> "Poller":
        self._thread.start()
        return self

    def __exit__(self, *_) -> None:
        self._done.set()
        self._thread.join()

    def _poll(self) -> None:
        pause = 0.05  # short at first, since a command may be over in less than the full interval
        while True:
            (self.answered if self._ask() else self.failed).append(time.monotonic())
            pause = min(2 * pause, self._every)
            if self._done.wait(pause):
                return

    def _ask(self) -> bool:
        if not self._completions:
            return is_healthy(self._url)
        try:
            return requests.post(f"{self._url}/completion", json={"prompt": "Hello", "n_predict": 2}, timeout=60).ok
        except requests.RequestException:
            return False
