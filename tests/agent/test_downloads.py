"""What a download does with its token, and with a server that asks it to wait."""

import urllib.request

import pytest

from llamawright.agent.errors import Failure
from llamawright.agent.notify import delivery
from llamawright.agent.system import download
from tests.lab.pve.server import Handler, serving
from tests.lab.reporter import Notes


def site(seen, answers):
    """Gives each of `answers`, a status and headers, in turn."""

    class UnitContext(Handler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            seen.append(self.headers.get("Authorization"))
            status, self.more = answers.pop(0)
            self.reply(status, "", b"content")

        do_POST = do_GET

        def end_headers(self):
            for header in self.more.items():
                self.send_header(*header)
            super().end_headers()

    return serving(UnitContext)


@pytest.mark.parametrize("sender", ["download", "notifier"])
def test_a_token_follows_a_redirect_only_on_its_own_server(tmp_path, sender):
    ours, theirs = [], []
    with site(theirs, [(200, {})]) as other:
        redirects = [(302, {"Location": "/next"}), (302, {"Location": f"http://{other}/file"})]
        with site(ours, redirects) as own:
            if sender == "download":
                remote = download.Remote(f"http://{own}/", "file", authorization="Bearer t")
                download.download(remote, tmp_path / "file", Notes())
            else:
                delivery.post(f"http://{own}/", "t", "text", {})
    assert (ours, theirs) == (["Bearer t"] * 2, [None])


def test_it_waits_as_long_as_it_is_asked_to_within_reason(tmp_path, monkeypatch):
    pauses = []
    monkeypatch.setattr(download.time, "sleep", pauses.append)
    with site([], [(429, {"Retry-After": "42"}), (503, {"Retry-After": "86400"}), (200, {})]) as address:
        download.download(download.Remote(f"http://{address}/", "file"), tmp_path / "file", Notes())
    assert pauses == [42, 300] and (tmp_path / "file").read_text() == "content"


def test_a_download_is_not_redirected_from_tls_to_plain_http():
    (redirects,) = [each for each in download.opener().handlers if hasattr(each, "redirect_request")]
    request = urllib.request.Request("https://hub.example/a.gguf")
    assert redirects.redirect_request(request, None, 302, "", {}, "https://cdn.example/a.gguf")
    with pytest.raises(Failure, match="plain HTTP"):
        redirects.redirect_request(request, None, 302, "", {}, "http://cdn.example/a.gguf")
