"""What can befall a stand-in that is serving. Each lasts until the process ends."""

import pytest
import requests

from tests.lab.controller import eventually

HELLO = {"prompt": "Hello", "n_predict": 2}


def answers(url: str, key: str | None = None) -> bool:
    """Whether a client gets a completion, and soon."""
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    try:
        return requests.post(f"{url}/completion", json=HELLO, headers=headers, timeout=3).ok
    except requests.RequestException:
        return False


def is_busy(url: str) -> bool:
    slots = requests.get(f"{url}/slots", timeout=30).json()
    return any(slot.get("is_processing") or slot.get("state") for slot in slots)


def stick(url: str) -> None:
    """Leave a request in its slot for ever. It uses no CPU, and its client gives up."""
    with pytest.raises(requests.ReadTimeout):
        requests.post(f"{url}/completion", json=HELLO | {"stick": True}, timeout=(30, 0.3))
    eventually(lambda: is_busy(url))


def spoil(url: str) -> None:
    """Have every completion answered with 500, while /health stays ok."""
    requests.post(f"{url}/spoil", json={}, timeout=30).raise_for_status()
