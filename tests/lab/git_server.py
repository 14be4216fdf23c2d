"""A git host on loopback, by git's own HTTP backend, that can refuse downloads as GitHub does."""

import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

LIMITING = b"ERR GitHub is temporarily limiting some unauthenticated downloads. Please retry later or authenticate."
THROTTLED = (200, b"%04x%s" % (len(LIMITING) + 4, LIMITING))
WANTS_A_LOGIN = (401, b"")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.command == "POST" and self.server.refusals:
            status, answer = self.server.refusals.pop(0)
            self.send_response(status)
            self.send_header("WWW-Authenticate", "Basic")
            self.send_header("Content-Type", "application/x-git-upload-pack-result")
            self.end_headers()
            self.wfile.write(answer)
        else:
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + self._backend(body))

    do_GET = do_POST

    def _backend(self, body: bytes) -> bytes:
        path, _, query = self.path.partition("?")
        environment = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": self.server.folder,
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "HTTP_GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        command = ["git", "-c", "uploadpack.allowFilter=true", "http-backend"]
        return subprocess.run(command, input=body, env=environment, capture_output=True).stdout

    def log_message(self, *_):
        pass


@contextmanager
def git_server(repository: Path) -> Iterator[HTTPServer]:
    """Gives `url`, and `refusals`: the status and body with which to answer each of the next downloads."""
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.folder, server.refusals = repository.parent, []
        server.url = f"http://127.0.0.1:{server.server_port}/{repository.name}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
