"""What can befall a server that is in service."""

import time

import pytest
import requests

from tests.lab.controller import eventually

HELLO = {"prompt": "Hello", "n_predict": 2}


def authorized(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def answers(url: str, key: str | None = None, timeout: float = 30) -> bool:
    """Whether a client gets a completion."""
    try:
        return requests.post(f"{url}/completion", json=HELLO, headers=authorized(key), timeout=timeout).ok
    except requests.RequestException:
        return False


def is_busy(url: str, key: str | None = None) -> bool:
    slots = requests.get(f"{url}/slots", headers=authorized(key), timeout=30).json()
    return any(slot.get("is_processing") or slot.get("state") for slot in slots)


def stick(url: str, key: str | None = None) -> None:
    """Leave a request in a stand-in's slot until the process ends. It uses no CPU, and its client gives up."""
    with pytest.raises(requests.ReadTimeout):
        requests.post(f"{url}/completion", json=HELLO | {"stick": True}, headers=authorized(key), timeout=(30, 0.3))
    eventually(lambda: is_busy(url, key))


def spoil(url: str) -> None:
    """Have a stand-in answer completions with 500 until the process ends, while /health stays ok."""
    requests.post(f"{url}/spoil", json={}, timeout=30).raise_for_status()


def lose_a_cpu_feature(state: dict) -> None:
    """An edit of the state: the first build uses a feature that this CPU lacks."""
    generation = state["generations"]["1"]
    build = generation["build"]
    generation["key"] = build["recipe"] = "another"
    build["features"] = build["cpu_features"] = [*build["features"], "SVE"]


def closed_window() -> str:
    """A `rebuild.window` that does not open during a test."""
    return time.strftime("%H:00-%H:01", time.localtime(time.time() + 6 * 3600))
