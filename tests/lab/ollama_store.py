"""A store laid out as Ollama's, and a process that looks like Ollama's from outside.

tests/engine/test_moving.py holds both to the real one, by importing from it and taking over from it.
"""

import hashlib
import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

from llamawright.agent.system import processes
from tests.lab import gguf
from tests.lab.controller import eventually, is_healthy

# Python under the name `ollama` runs this as `ollama serve`.
SERVE = """\
import os
from http.server import BaseHTTPRequestHandler, HTTPServer

class Answer(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/api/version" else 404)
        self.end_headers()
        self.wfile.write(b'{"version": "theirs"}')

listen, port = os.environ["OLLAMA_HOST"].split(":")
HTTPServer((listen, int(port)), Answer).serve_forever()
"""


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        (path / "blobs").mkdir(parents=True)

    def weights(self, title: str, architecture="llama", keys=None, tensors=None, **metadata) -> bytes:
        """A small GGUF file, which differs from those of other titles. The stand-in engine loads it."""
        own = {"block_count": 2, "context_length": 16384, "embedding_length": 64, "attention.head_count": 4}
        metadata = {"general.architecture": architecture, "general.name": title} | {
            f"tokenizer.{key}": value for key, value in metadata.items()
        }
        metadata |= {f"{architecture}.{key}": value for key, value in (own | (keys or {})).items()}
        start, size = gguf.header(metadata, {"token_embd.weight": (8, 8)} | (tensors or {}))
        return start.ljust(size, b"\0")

    def add(self, name: str, config=None, **layers) -> Path:
        """Each layer is bytes, a text, or what is to be JSON. Returns the first one's file."""
        model, _, tag = name.partition(":")
        place = ["registry.ollama.ai", "library"][: 2 - model.count("/")]
        manifest = self.path.joinpath("manifests", *place, model, tag or "latest")
        manifest.parent.mkdir(parents=True, exist_ok=True)
        listed = [
            {"mediaType": f"application/vnd.ollama.image.{kind}"} | self._blob(content)
            for kind, content in layers.items()
        ]
        manifest.write_text(json.dumps({"schemaVersion": 2, "config": self._blob(config or {}), "layers": listed}))
        return self.path / "blobs" / listed[0]["digest"].replace(":", "-") if listed else manifest

    def _blob(self, content) -> dict:
        if not isinstance(content, bytes):
            content = (content if isinstance(content, str) else json.dumps(content)).encode()
        checksum = hashlib.sha256(content).hexdigest()
        (self.path / "blobs" / f"sha256-{checksum}").write_bytes(content)
        return {"digest": f"sha256:{checksum}", "size": len(content)}


@contextmanager
def look_alike(store: Store, port: int, **variables):
    folder = store.path.parent
    (folder / "serve").write_text(SERVE)
    (folder / "ollama").symlink_to(os.path.realpath(sys.executable))
    variables = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_MODELS": str(store.path)} | variables
    with subprocess.Popen(
        [folder / "ollama", "serve"], cwd=folder, env=variables, stderr=subprocess.DEVNULL
    ) as process:
        try:
            eventually(lambda: is_healthy(f"http://127.0.0.1:{port}", "/api/version"))
            yield process
        finally:
            end_ollamas_of(store.path)


def end_ollamas_of(store: Path) -> None:
    """One that was brought back is no child of the test's."""
    for process in processes.ollamas():
        if process.environment.get("OLLAMA_MODELS") == str(store):
            with suppress(ProcessLookupError):
                os.kill(process.pid, 9)


def is_the_look_alike(url: str) -> bool:
    return "theirs" in requests.get(f"{url}/api/version", timeout=60).text
