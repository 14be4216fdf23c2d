"""Talking to the door and to its loader, each on a socket of its own."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException, HTTPResponse
from typing import Any

from ..store import codec
from .folder import CONTROL_SOCKET, LOADER_SOCKET, Folder
from .table import SECONDS_TO_READ_AGAIN, Greeting

PATIENCE = 20  # seconds
PATIENCE_WITH_A_SAVE = 60


def greeting(folder: Folder, timeout: float = PATIENCE) -> Greeting | None:
    return codec.decode(Greeting, _ask(folder, "/greeting", timeout))


def reload(folder: Folder) -> Greeting | None:
    """Have it take up the table on the disk. If that names another program, it then becomes it."""
    return codec.decode(Greeting, _ask(folder, "/reload"))


def hand_over(folder: Folder) -> None:
    """Have it become a new process of the same program, while the old one ends its requests."""
    _ask(folder, "/hand-over")


def settle(folder: Folder) -> None:
    """Return once each request that it has let in has its connection to the server."""
    _ask(folder, "/settle", 5)


def comes_first(folder: Folder, loaded: str, newcomer: str) -> bool:
    """Whether the loaded server has requests to serve before it makes way for the newcomer."""
    return bool(_ask(folder, f"/comes-first/{loaded}/{newcomer}", 5))


def save_prompts(folder: Folder, server: str) -> None:
    """Return once it has saved what the server's clients would miss, or has had its time."""
    _ask(folder, f"/save-prompts/{server}", PATIENCE_WITH_A_SAVE)


def read_prompts_again(folder: Folder, server: str, port: int, identity: str) -> None:
    _ask(folder, f"/read-again/{server}/{port}/{identity}", SECONDS_TO_READ_AGAIN + PATIENCE)


def loader_answers(folder: Folder) -> bool:
    with suppress(OSError), _connected(folder, LOADER_SOCKET, PATIENCE) as link:
        link.sendall(b"ping\n")
        return bool(link.recv(16))
    return False


def _ask(folder: Folder, path: str, timeout: float = PATIENCE) -> Any:
    with (
        suppress(OSError, HTTPException, ValueError),
        _connected(folder, CONTROL_SOCKET, timeout) as link,
    ):
        link.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        with HTTPResponse(link) as response:
            response.begin()
            return json.loads(response.read())
    return None


@contextmanager
def _connected(folder: Folder, name: str, timeout: float) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as link:
        link.settimeout(timeout)
        descriptor = os.open(folder.path, os.O_PATH)  # which makes the socket's path short
        try:
            link.connect(f"/proc/self/fd/{descriptor}/{name}")
        finally:
            os.close(descriptor)
        yield link
