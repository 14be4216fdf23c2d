"""An engine that a test starts by hand, and asks."""

import contextlib
import http.client
import json
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import requests

from tests.lab.ports import free_port

KEY = "contract-key"
PATIENCE = 120  # seconds; a real engine on a busy machine
FRANCE = [{"role": "user", "content": "What is the capital of France? Answer in one word."}]


@dataclass(frozen=True)
class EngineUnderTest:
    dialect: str
    command: list[str]
    model: Path

    @property
    def is_ik(self) -> bool:
        return self.dialect == "ik_llama.cpp"

    @property
    def failures(self) -> set[int]:
        """The statuses of a failed start. The ik of April 2026 crashes on its way out."""
        return {1, -signal.SIGSEGV, -signal.SIGABRT} if self.is_ik else {1}

    def run(self, *arguments: object) -> subprocess.CompletedProcess:
        command = [*self.command, *map(str, arguments)]
        with tempfile.TemporaryDirectory() as folder:  # ik leaves a log in its working directory
            return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=PATIENCE)

    @contextlib.contextmanager
    def start(self, *arguments: object, port: int | None = None, log: IO | None = None) -> Iterator["Server"]:
        """Start a server, without waiting for it. Its log goes where pytest shows it on a failure."""
        port = port or free_port()
        settings = ["-m", self.model, "--host", "127.0.0.1", "--port", port, "-c", 2048, "-np", 1, "-t", 1]
        command = [*self.command, *map(str, [*settings, *arguments])]
        with (
            tempfile.TemporaryDirectory() as folder,
            subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process,
        ):
            try:
                yield Server(process, port)
            finally:
                process.kill()

    @contextlib.contextmanager
    def serve(self, *arguments: object, port: int | None = None, log: IO | None = None) -> Iterator["Server"]:
        with self.start(*arguments, port=port, log=log) as server:
            wait_until(server.is_healthy)
            yield server


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen
    port: int

    def call(self, path: str, body: dict | None = None, key: str | None = KEY, timeout: float = PATIENCE):
        with requests.Session() as session:
            session.trust_env = False  # no proxy for loopback
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            method, url = "POST" if body else "GET", f"http://127.0.0.1:{self.port}{path}"
            return session.request(method, url, json=body, headers=headers, timeout=timeout)

    def ask(self, path: str, body: dict | None = None):
        response = self.call(path, body)
        assert response.status_code == 200, response.text
        return response.json()

    def complete(self, prompt: str | list[int], n_predict: int, **extra: object) -> dict:
        body = {"prompt": prompt, "n_predict": n_predict, "temperature": 0, "cache_prompt": False}
        return self.ask("/completion", body | extra)

    @contextlib.contextmanager
    def left_open(self, body: dict) -> Iterator[None]:
        """Ask for a completion, and hang up when the block ends."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as client:
            client.request("POST", "/completion", json.dumps(body), {"Content-Type": "application/json"})
            yield

    def chat(self, **extra: object) -> dict:
        body = {"messages": FRANCE, "max_tokens": 48, "temperature": 0}
        answer = self.ask("/v1/chat/completions", body | extra)
        return answer["choices"][0] | {"tokens": answer["usage"]["completion_tokens"]}

    def is_healthy(self) -> bool:
        assert self.process.poll() is None, f"the server exited with status {self.process.returncode}"
        with contextlib.suppress(requests.ConnectionError):
            return self.call("/health").status_code == 200
        return False


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
