"""A real engine in a guest, frozen in the middle of a request."""

import http.client
import json
import time
from contextlib import closing
from urllib.parse import urlsplit

from tests.lab.accidents import answers, authorized, is_busy
from tests.lab.controller import eventually

# A model does not tire of counting. `ignore_eos` would stick to ik_llama.cpp's slot.
ENDLESS = {"prompt": "1, 2, 3, 4, 5, 6, 7, 8,", "n_predict": 4000, "temperature": 0}


def key_of(lab) -> str:
    return lab.guest.run("cat /var/lib/llamawright/ironkeep/keys/chat").stdout.strip()


def seconds_to_answer_after_a_freeze(lab, timeout: float) -> float:
    """The frozen request's client waits all the while, as a real one would."""
    server, key = lab.controller.server(), key_of(lab)
    with closing(http.client.HTTPConnection(urlsplit(server["url"]).netloc)) as client:
        headers = {"Content-Type": "application/json"} | authorized(key)
        client.request("POST", "/completion", json.dumps(ENDLESS), headers)
        eventually(lambda: is_busy(server["url"], key))
        lab.guest.run(f"kill -STOP {server['pid']}")
        frozen_at = time.monotonic()
        assert not answers(server["url"], key, 3)
        eventually(lambda: answers(server["url"], key, 3), timeout)
        return time.monotonic() - frozen_at
