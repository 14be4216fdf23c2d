"""A real Ollama on loopback, with a home and a store of its own."""

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import requests

from tests.lab.installs import from_conda_forge
from tests.lab.ports import free_port

REQUIREMENT = "ollama=0.24.0=cpu*"


def program() -> Path:
    return from_conda_forge("ollama-0.24.0", REQUIREMENT) / "bin/ollama"


def command(url: str, home: Path, *words: object, **options) -> subprocess.CompletedProcess:
    """Run the `ollama` command against whatever listens at that URL."""
    environment = {"HOME": str(home), "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1", "PATH": os.environ["PATH"]}
    options = {"input": "", "timeout": 120} | options
    return subprocess.run([program(), *map(str, words)], env=environment, capture_output=True, text=True, **options)


class Ollama:
    """It serves within `with`. `environment` may be changed before that."""

    def __init__(self, home: Path, port: int | None = None) -> None:
        self.home = home
        self.store = home / ".ollama/models"
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.environment = {
            "HOME": str(home),
            "PATH": os.environ["PATH"],
            "OLLAMA_MODELS": str(self.store),
            "OLLAMA_HOST": f"127.0.0.1:{self.port}",
            "OLLAMA_NO_CLOUD": "1",
        }
        self.process = None

    def __enter__(self):
        self.store.mkdir(parents=True, exist_ok=True)
        log = self.home / "ollama.log"
        with log.open("ab") as file:
            self.process = subprocess.Popen([program(), "serve"], env=self.environment, stdout=file, stderr=file)
        deadline = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(requests.ConnectionError):
                requests.get(f"{self.url}/api/version", timeout=120)
                return self
            time.sleep(0.05)
        self.stop()
        raise AssertionError(log.read_text())

    def __exit__(self, *_):
        self.stop()

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait(60)

    def run(self, *words: object) -> str:
        ran = command(self.url, self.home, *words)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    def create(self, name: str, modelfile: str) -> None:
        path = self.home / "Modelfile"
        path.write_text(modelfile)
        self.run("create", name, "-f", path)
