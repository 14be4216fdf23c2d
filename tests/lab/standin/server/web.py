"""HTTP: the socket, API keys, and the framing of replies."""

import contextlib
import json
import socket
import socketserver
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler

from api import Api
from build import IK
from engine import RequestError

OPEN_PATHS = {"/health", "/v1/models"} if IK else {"/health"}


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = not IK
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, host: str, port: int, api: Api, keys: list[str]) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.api, self.keys, self.loaded = api, keys, False
        self._unanswered: set[socket.socket] = set()
        self._alive = threading.Lock()
        super().__init__((host, port), Handler)

    def server_bind(self) -> None:
        if IK or "--reuse-port" in self.api.options:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        super().server_bind()

    @contextlib.contextmanager
    def working_for(self, client: socket.socket) -> Iterator[None]:
        with self._alive:
            self._unanswered.add(client)
        try:
            yield
        finally:
            with self._alive:
                self._unanswered.remove(client)

    def abandon_requests(self) -> None:
        """Stop as the real servers do: answer nobody, yet wait until each open request's client hangs up."""
        self._alive.acquire()
        self.shutdown()
        self.server_close()
        for client in self._unanswered:
            with contextlib.suppress(OSError):
                client.recv(1)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        try:
            with self.server.working_for(self.connection):
                reply = self._answer()
            self._send(200, reply)
        except RequestError as error:
            code, message = error.args
            self._send(code, {"error": {"code": code, "message": message}})

    do_POST = do_GET

    def log_message(self, *_: object) -> None:
        pass

    def _answer(self) -> object:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        key = self.headers.get("Authorization", "").removeprefix("Bearer ") or self.headers.get("X-Api-Key")
        if not self.server.loaded:
            raise RequestError(503, "Loading model")
        if self.server.keys and path not in OPEN_PATHS and key not in self.server.keys:
            raise RequestError(401, "Invalid API Key")
        if not (endpoint := self.server.api.routes.get(f"{self.command} {path}")):
            raise RequestError(404, "File Not Found")
        try:
            return endpoint(json.loads(body or "{}"))
        except (KeyError, TypeError, ValueError) as error:
            raise RequestError(500 if IK else 400, f"bad request: {error!r}") from error

    def _stream(self, events: Iterator[str]) -> None:
        with contextlib.suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Connection", "close")
            self.end_headers()
            for event in events:
                self.wfile.write(f"data: {event}\n\n".encode())

    def _send(self, status: int, reply: object) -> None:
        if isinstance(reply, Iterator):
            self._stream(reply)
            return
        if isinstance(reply, str):
            kind, text = "text/plain", reply
        else:
            kind, text = "application/json", json.dumps(reply)
        body = text.encode()
        try:
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
        except ConnectionError:  # the client gave up waiting
            self.close_connection = True
