"""What stands on either side of a door: steady clients, and a machine elsewhere."""

import json
import socket
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests

from tests.lab.ports import free_port

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
ANSWERED_BY = "X-Llamawright-Model"


def ask(url, model="chat", key=None, path="/v1/chat/completions", body=None, **options):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    request = {"model": model, "messages": QUESTION, "max_tokens": 8} | (body or {})
    return requests.post(url + path, json=request, headers=headers, **{"timeout": 120} | options)


def server_block(model, **settings):
    return {"model": model, "port": free_port(), "inner_port": free_port(), **settings}


def give_a_door(host, **settings) -> str:
    """Add a door to a local host's file, and return its URL."""
    host.write(door={"port": free_port(), **settings}, servers={"chat": {"inner_port": free_port()}})
    return f"http://127.0.0.1:{host.settings['door']['port']}"


class Clients:
    """Each asks again as soon as it has its answer. Every other request is streamed, and none is tried twice."""

    def __init__(self, targets, key=None, pause=0.05, tokens=8, **fields):
        """A target is a URL and a model's name."""
        self.answered = []  # for each request, the model and the seconds that it took
        self.lost = []
        self._key, self._pause, self._fields = key, pause, {"max_tokens": tokens, **fields}
        self._done = threading.Event()
        self._threads = [threading.Thread(target=self._keep_asking, args=target) for target in targets]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        for thread in self._threads:
            thread.join()

    def _keep_asking(self, url, model):
        streams = False
        while not self._done.wait(self._pause):
            streams = not streams
            began = time.monotonic()
            try:
                answer = ask(url, model, self._key, body={"stream": streams, **self._fields}, timeout=600)
            except requests.RequestException as error:
                self.lost.append(repr(error))
                continue
            is_whole = answer.text.rstrip().endswith("[DONE]") if streams else "finish_reason" in answer.text
            if answer.ok and is_whole:
                self.answered.append((answer.headers[ANSWERED_BY], time.monotonic() - began))
            else:
                self.lost.append(f"{answer.status_code} {answer.text[-200:]}")


class Elsewhere:
    """An OpenAI API on loopback that keeps what it is sent. `behave(handler)` can take over an answer."""

    def __init__(self, context=None):
        self.port = free_port()
        self.url = f"{'https' if context else 'http'}://localhost:{self.port}"
        self.posts = []
        self.behave = None
        self._context = context
        self._server = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.sleep()

    def wake(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler)
        self._server.elsewhere = self
        if self._context:
            self._server.socket = self._context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def sleep(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, {"data": []})

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.elsewhere.posts.append(self)
        (self.server.elsewhere.behave or (lambda handler: handler.answer(200, {"from": "elsewhere"})))(self)

    def answer(self, status, document):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def network_card():
    """Yield a UDP socket on loopback, to which a wake-up packet can be sent."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as card:
        card.bind(("127.0.0.1", 0))
        card.settimeout(60)
        yield card


def magic_packet(mac):
    return b"\xff" * 6 + bytes.fromhex(mac.replace(":", "")) * 16


def waiting(url, key=""):
    lines = requests.get(f"{url}/metrics", headers={"x-api-key": key}).text.splitlines()
    return sum(int(line.split()[-1]) for line in lines if line.startswith("llamawright_door_waiting"))


def pid_of(host, service):
    newest = max(host.root.glob(f"run/{service}.*.pid"), key=lambda path: path.stat().st_mtime)
    return int(newest.name.split(".")[1])
