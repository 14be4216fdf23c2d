"""The shipped host files, with their placeholders filled in so that they can be read."""

import re

from llamawright.config.document import Document
from llamawright.config.loading import parse_host
from tests.lab.controller import CHECKOUT

FILLING = {
    "token_id": "a@pve!b",
    "fingerprint": "ab" * 32,
    "node": "pve",
    "address": "10.0.0.5/24",
    "gateway": "10.0.0.1",
    "wake": "52:54:00:12:34:56",
}


def shipped_host(name):
    path = CHECKOUT / f"hosts/{name}.yaml"
    text = re.sub(r"(\w+): CHANGE-ME", lambda match: f"{match[1]}: {FILLING[match[1]]}", path.read_text())
    return parse_host(Document(path, text.replace(".example", ".lan").encode()))
