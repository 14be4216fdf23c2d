"""Models on other machines."""

import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from tests.lab.certificates import self_signed
from tests.lab.controller import eventually
from tests.lab.door import ANSWERED_BY, Elsewhere, ask, magic_packet, network_card

pytestmark = pytest.mark.slow

MAC = "52:54:00:ab:cd:ef"


def test_a_sleeping_machine_is_woken_and_the_request_waits_or_falls_back(local, url):
    with Elsewhere() as desktop, network_card() as card, ThreadPoolExecutor() as pool:
        wake = {"mac": MAC, "broadcast": "127.0.0.1", "port": card.getsockname()[1]}
        remote = {"url": desktop.url, "wake": wake}
        remotes = {"patient": remote, "quick": remote | {"fallback": "chat"}, "brief": remote | {"wait": 1}}
        local.write(door={"remotes": remotes})
        local.run("provision")
        assert requests.get(f"{url}/v1/models").ok and requests.get(url, headers={"Accept": "text/html"}).ok
        card.setblocking(False)
        with pytest.raises(BlockingIOError):  # looking has woken nothing
            card.recv(200)
        card.settimeout(60)

        answer = ask(url, "quick")
        assert (answer.headers[ANSWERED_BY], answer.json()["model"]) == ("chat", "chat")
        assert card.recv(200) == magic_packet(MAC)

        late = ask(url, "brief")
        assert late.status_code == 503 and "refused" in late.json()["error"]["message"]
        assert card.recv(200) == magic_packet(MAC)

        waiting = pool.submit(ask, url, "patient")
        assert card.recv(200) == magic_packet(MAC) and not waiting.done()
        desktop.wake()
        assert (waiting.result().headers[ANSWERED_BY], desktop.posts[0].path) == ("patient", "/v1/chat/completions")
        eventually(lambda: ask(url, "quick").headers[ANSWERED_BY] == "quick")

        desktop.behave = lambda handler: handler.answer(503, {})
        assert ask(url, "quick").headers[ANSWERED_BY] == "chat"
        desktop.behave = None
        assert ask(url, "quick").headers[ANSWERED_BY] == "quick"
        desktop.sleep()  # while the door still takes it to be up
        assert ask(url, "quick").headers[ANSWERED_BY] == "chat"


def test_a_remotes_certificate_is_checked_before_it_gets_the_key(local, url, tmp_path):
    def serving_with(pair):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*pair)
        return Elsewhere(context)

    trusted = self_signed(tmp_path, "trusted")
    local.environment["SSL_CERT_FILE"] = str(trusted[0])
    with serving_with(trusted) as honest, serving_with(self_signed(tmp_path, "other")) as impostor:
        honest.wake()
        impostor.wake()
        local.write(door={"remotes": {"honest": honest.url, "impostor": {"url": impostor.url, "wait": 0}}})
        local.run("provision")
        assert ask(url, "honest").json() == {"from": "elsewhere"}
        assert "certificate" in ask(url, "impostor").json()["error"]["message"] and impostor.posts == []
