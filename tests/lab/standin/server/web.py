"""HTTP: the socket, API keys, and the framing of replies."""

import contextlib
import json
import socket
import socketserver
import threading
from collections.abc import Iterator
from http import HTTPStatus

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


class Handler(socketserver.StreamRequestHandler):
    """Just enough of HTTP/1.1: importing http.server would be a third of the time that a start takes."""

    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the client gave up waiting
            while self._read_request():
                self._reply()
                if self.is_last:
                    return

    def _read_request(self) -> bool:
        words = self.rfile.readline().decode("latin-1").split()
        if len(words) != 3:
            return False
        self.method, self.path, version = words
        self.headers = {}
        while line := self.rfile.readline().decode("latin-1").strip():
            name, _, value = line.partition(":")
            self.headers[name.lower()] = value.strip()
        self.is_last = version != "HTTP/1.1" or self.headers.get("connection", "").lower() == "close"
        if self.headers.get("expect", "").lower() == "100-continue":
            self.wfile.write(_head(100))
        return True

    def _reply(self) -> None:
        try:
            with self.server.working_for(self.connection):
                reply = self._answer()
            self._send(200, reply)
        except RequestError as error:
            code, message = error.args
            self._send(code, {"error": {"code": code, "message": message}})

    def _answer(self) -> object:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = self.path.partition("?")[0]
        key = self.headers.get("authorization", "").removeprefix("Bearer ") or self.headers.get("x-api-key")
        if not self.server.loaded:
            raise RequestError(503, "Loading model")
        if self.server.keys and path not in OPEN_PATHS and key not in self.server.keys:
            raise RequestError(401, "Invalid API Key")
        routes = self.server.api.routes
        if not (endpoint := routes.get(f"{self.method} {self.path}") or routes.get(f"{self.method} {path}")):
            raise RequestError(404, "File Not Found")
        try:
            return endpoint(json.loads(body or "{}"))
        except (KeyError, TypeError, ValueError) as error:
            raise RequestError(500 if IK else 400, f"bad request: {error!r}") from error

    def _stream(self, events: Iterator[str]) -> None:
        self.is_last = True
        self.wfile.write(_head(200, "Content-Type: text/event-stream", "Connection: close"))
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
        self.wfile.write(_head(status, f"Content-Type: {kind}", f"Content-Length: {len(body)}") + body)


def _head(status: int, *headers: str) -> bytes:
    lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", *headers, "", ""]
    return "\r\n".join(lines).encode()
