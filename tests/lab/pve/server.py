"""HTTP and TLS as Proxmox speaks them."""

import datetime
import hashlib
import ipaddress
import json
import ssl
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    parameters: dict[str, str]
    authorization: str = field(repr=False)


class Rejection(Exception):
    """An error reply or, inside a task, the task's failure. Status 0 hangs up instead of replying."""

    def __init__(self, status: int, reason: str, errors: dict[str, str] | None = None, log: str = "") -> None:
        super().__init__(reason)
        self.status, self.reason, self.errors, self.log = status, reason, errors, log


def bad_parameter(name: str, problem: str) -> Rejection:
    return Rejection(400, "Parameter verification failed.", {name: problem})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1  # a reply goes in one piece
    timeout = 5  # Proxmox closes idle connections

    def reply(self, status: int, reason: str, body: bytes) -> None:
        self.send_response(status, reason)
        self.send_header("Content-Length", str(len(body)))
        if status >= 400:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)
        self.wfile.flush()

    def log_message(self, *_: object) -> None:
        """The simulator keeps its own log."""


def api_handler(answer: Callable[[Request], object], behind_a_proxy: Callable[[], bool]) -> type[Handler]:
    """An error's text is the reason phrase. A reverse proxy drops that, which leaves the copy in the body."""

    class ApiHandler(Handler):
        def respond(self) -> None:
            url = urlsplit(self.path)
            form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            parameters = dict(parse_qsl(form or url.query, keep_blank_values=True))
            path = unquote(url.path).removeprefix("/api2/json")
            try:
                if form and self.command in ("GET", "DELETE"):
                    raise Rejection(501, f"Unexpected content for method '{self.command}'")
                data = answer(Request(self.command, path, parameters, self.headers.get("Authorization", "")))
            except Rejection as rejection:
                self.close_connection = True
                if rejection.status:
                    self.reply(rejection.status, "" if behind_a_proxy() else rejection.reason, _body_of(rejection))
            else:
                self.reply(200, "OK", json.dumps({"data": data}).encode())

        do_GET = do_POST = do_PUT = do_DELETE = respond

    return ApiHandler


def _body_of(rejection: Rejection) -> bytes:
    if rejection.status == 401:
        return b""
    errors = {"errors": rejection.errors} if rejection.errors else {}
    return json.dumps({"data": None, "message": f"{rejection.reason}\n"} | errors).encode()


class _Server(ThreadingHTTPServer):
    def handle_error(self, *connection: object) -> None:
        if not isinstance(sys.exc_info()[1], OSError):  # such as a client that distrusts the certificate
            super().handle_error(*connection)


@contextmanager
def serving(handler: type[Handler], tls: ssl.SSLContext | None = None) -> Iterator[str]:
    """Serve on a free loopback port, and yield HOST:PORT."""
    with _Server((LOOPBACK, 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"{LOOPBACK}:{server.server_port}"
        finally:
            server.shutdown()


class Certificate:
    """Self-signed, for the loopback address. `file` can serve as a client's CA file."""

    def __init__(self, folder: Path) -> None:
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name.from_rfc4514_string("CN=pve.example")
        now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
        addresses = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOOPBACK))])
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - day)
            .not_valid_after(now + 7 * day)
            .add_extension(addresses, critical=False)
            .sign(key, hashes.SHA256())
        )
        pem, der = serialization.Encoding.PEM, serialization.Encoding.DER
        self.fingerprint = hashlib.sha256(certificate.public_bytes(der)).digest().hex(":").upper()
        self.file, key_file = folder / "certificate.pem", folder / "key.pem"
        self.file.write_bytes(certificate.public_bytes(pem))
        key_file.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(self.file, key_file)
