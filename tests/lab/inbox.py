"""ntfy, Discord, Slack and any other URL, on loopback. Each refuses what its documentation does not allow.

with Inbox() as inbox:
    local.write(notify={"type": "ntfy", "url": inbox.ntfy})
    ...
    assert inbox.titles == ["box: rebuild succeeded"]
"""

import json
import re
import threading
from dataclasses import dataclass
from email.header import decode_header, make_header
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

NTFY = "/topic"
DISCORD = "/api/webhooks/123456789012345678/discord-s3cret"
SLACK = "/services/T0000/B0000/slacks3cret"
PRIORITIES = ("1", "2", "3", "4", "5", "min", "low", "default", "high", "max", "urgent")


@dataclass(frozen=True)
class Received:
    path: str
    query: dict
    headers: Message
    body: str

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def text(self) -> str:
        """The title on its first line, and then the rest."""
        if "Title" in self.headers:
            return f"{make_header(decode_header(self.headers['Title']))}\n{self.body}"
        if self.headers.get_content_type() == "application/json":
            return self.json.get("content") or self.json["text"]
        return self.body

    @property
    def title(self) -> str:
        return self.text.partition("\n")[0]


class Inbox:
    def __init__(self, host: str = "127.0.0.1") -> None:
        self.received: list[Received] = []  # those that were accepted
        self.attempts = 0
        self.reply = b""  # the body of each answer
        self._answers: dict[str, tuple[int, dict]] = {}
        self._server = _Server((host, 0), _Handler)
        self._server.inbox = self
        self.url = f"http://{host}:{self._server.server_port}"
        self.ntfy, self.discord, self.slack = self.url + NTFY, self.url + DISCORD, self.url + SLACK
        self.webhook, self.ping = f"{self.url}/hook", f"{self.url}/ping"

    def __enter__(self) -> "Inbox":
        threading.Thread(target=self._server.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_) -> None:
        self._server.shutdown()
        self._server.server_close()

    @property
    def titles(self) -> list[str]:
        return [each.title for each in self.received]

    def at(self, url: str) -> list[Received]:
        return [each for each in self.received if each.path == urlsplit(url).path]

    def refuse(self, status: int, url: str = "", headers: dict | None = None) -> None:
        """Answer so at that URL, or at all of them, until `mend`. A status of 0 hangs up."""
        self._answers[urlsplit(url).path] = (status, headers or {})

    def mend(self) -> None:
        self._answers.clear()

    def answer(self, request: Received) -> tuple[int, dict]:
        self.attempts += 1
        if refusal := self._answers.get(request.path) or self._answers.get(""):
            return refusal
        if request.headers.get("User-Agent", "Python-urllib").startswith("Python-urllib"):
            return 403, {}  # as Cloudflare does
        rules = {NTFY: _suits_ntfy, DISCORD: _suits_discord, SLACK: _suits_slack}
        if request.path in rules and not rules[request.path](request):
            return 400, {}
        self.received.append(request)
        return 200, {}


def _suits_ntfy(request: Received) -> bool:
    """A longer text would become an attachment, which a server of one's own refuses by default."""
    headers = request.headers
    return (
        0 < len(request.body.encode()) < 4096
        and headers.get("Title", "").isascii()
        and len(request.title.encode()) <= 1024
        and headers.get("Priority", "default") in PRIORITIES
    )


def _suits_discord(request: Received) -> bool:
    if request.headers.get_content_type() != "application/json":
        return False
    characters = len(request.json.get("content", "").encode("utf-16-le")) // 2
    return 0 < characters <= 2000 and bool(re.match(r"DiscordBot \(.+, .+\)", request.headers["User-Agent"]))


def _suits_slack(request: Received) -> bool:
    return request.headers.get_content_type() == "application/json" and 0 < len(request.json.get("text", "")) <= 40_000


class _Server(ThreadingHTTPServer):
    def server_bind(self) -> None:
        self.socket.bind(self.server_address)  # the inherited method would look the address up in DNS
        self.server_port = self.socket.getsockname()[1]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        url = urlsplit(self.path)
        status, headers = self.server.inbox.answer(Received(url.path, parse_qs(url.query), self.headers, body))
        if status:
            self._reply(status, headers)

    def do_GET(self):
        self._reply(200, {"Content-Type": "text/html"})  # as ntfy shows its web app, and publishes nothing

    def _reply(self, status, headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(self.server.inbox.reply)

    def log_message(self, *_):
        pass
