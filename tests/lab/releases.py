"""GitHub's releases API as it is documented, with archives that are packed as upstream packs its own."""

import hashlib
import json
import platform
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.lab.upstream import Upstream

REPOSITORY = "/repos/example/llama.cpp"
PROCESSOR = {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]


def pack(programs: Path, tag: str) -> bytes:
    return subprocess.check_output(["tar", "-cz", "--transform", rf"s,^\.,llama-{tag},", "-C", programs, "."])


def programs_of(upstream: Upstream, folder: Path) -> Path:
    """Build the stand-in, and give it a library with the two links that a real one has."""
    programs = upstream.build_by_hand(folder).parent
    (programs / "libllama.so.0.0.1").write_bytes(b"a library")
    (programs / "libllama.so.0").symlink_to("libllama.so.0.0.1")
    (programs / "libllama.so").symlink_to("libllama.so.0")
    return programs


class Releases(ThreadingHTTPServer):
    def __init__(self, host: str = "127.0.0.1") -> None:
        super().__init__((host, 0), _Handler)
        self.origin = f"http://{host}:{self.server_port}"
        self.url = f"{self.origin}{REPOSITORY}/releases"
        self.assets: dict[str, list[dict]] = {}  # by tag
        self.files: dict[str, bytes] = {}
        self.requests: list[str] = []
        self.is_over_the_limit = False

    def server_bind(self) -> None:
        self.socket.bind(self.server_address)  # the inherited method would look the address up in DNS
        self.server_port = self.socket.getsockname()[1]

    def __enter__(self) -> "Releases":
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def publish(self, tag: str, data: bytes, kind: str = PROCESSOR, **fields: object) -> None:
        """Make that the release's only asset. `fields` replace what the API would say of it."""
        name = f"llama-{tag}-bin-ubuntu-{kind}.tar.gz"
        self.files[name] = data
        asset = {
            "id": len(self.files),
            "name": name,
            "label": None,
            "state": "uploaded",
            "content_type": "application/gzip",
            "size": len(data),
            "digest": f"sha256:{hashlib.sha256(data).hexdigest()}",
            "browser_download_url": f"{self.origin}/example/llama.cpp/releases/download/{tag}/{name}",
        }
        self.assets[tag] = [asset | fields]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        server = self.server
        server.requests.append(self.path)
        tag = re.fullmatch(f"{REPOSITORY}/releases/tags/(.+)", self.path)
        name = self.path.rpartition("/")[2]
        if tag and server.is_over_the_limit:
            self.reply(403, b'{"message": "API rate limit exceeded"}', {"x-ratelimit-remaining": "0"})
        elif tag and tag[1] in server.assets:
            release = {"tag_name": tag[1], "draft": False, "prerelease": True, "assets": server.assets[tag[1]]}
            self.reply(200, json.dumps(release).encode(), {"Content-Type": "application/json"})
        elif "/releases/download/" in self.path:
            self.reply(302, b"", {"Location": f"{server.origin}/assets/{name}"})
        elif name in server.files:
            self.reply(200, server.files[name], {"Content-Type": "application/octet-stream"})
        else:
            self.reply(404, b'{"message": "Not Found"}', {"Content-Type": "application/json"})

    def reply(self, status: int, body: bytes, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass
